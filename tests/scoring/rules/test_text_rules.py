import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import strop

CASES = [
    json.loads(line)
    for line in (Path(__file__).parent / "cases.jsonl").read_text(encoding="utf-8").splitlines()
]
LOCATIONS = ["end", "begin", "any", "exact"]


def passes(metric, answer, target):
    return metric({"answer": answer}, {"target": target}).value == 1


def pairs(table):
    """{target: "answer | answer"} as (answer, target) pairs."""
    return [(answer, target) for target, row in table.items() for answer in row.split(" | ")]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['scorer']}-{case['answer']}")
def test_reference_cases_get_their_grade(case):
    metric = getattr(strop, case["scorer"])(**case["args"])
    assert metric({"answer": case["answer"]}, {"target": case["target"]}).grade == case["grade"]


RIGHT = {
    "end": {
        "4": "+4 | 4.00 | 4. | ４ | ٤ | $4 | 4€ | **4** | *4* | `4` | #### 4 | 2+2=4 | 2 * 2 = 4"
        " | x -> 4 | x => 4 | <<2+2=4>>4 | \\boxed{4} | $\\boxed{4}$. | \\(4\\)"
        " | <answer>4</answer>"
        " | 答案是4。 | 答案是4.0 | Not 3, it is 4 | It is not 3 but 4. | Step 3\n4 | Answer:4"
        " | **Answer:** 4 | **Answer: 4** | The one that is not prime is 4 | It adds up to 4"
        " | [4] | The answer—4 | 3 and 1 make 4 | 1 + 3 = **4** | Step 2: 4 | 5 - 1 is 4",
        "-4": "-4.0 | –4 | It is -$4. | $-4 | x=-4 | (-4) | 3 - 7 = -4 | **-4**",
        "18": "Without tax it costs $18 | \\[ 9 \\times 2 = 18 \\] | ***18*** | 1.8e1 | $$\n18\n$$",
        "0.5": ".5 | 0.50 | It is .50. | 5e-1",
        "1,000": "1000 | $1,000.0 | \\boxed{1{,}000}",
        "100000": "1,00,000 | 100,000",
        "1/2": "½ | \\frac{1}{2} | $\\boxed{\\frac{1}{2}}$",
        "50%": "50 % | 50.0% | It is 50\\%.",
        "2020": "March 4, 2020 | in 2020.",
        "Lisbon": "'Lisbon' | “Lisbon” | «Lisbon» | _Lisbon_ | ＬＩＳＢＯＮ | Lisbon\u200b"
        " | - Lisbon | Lisbon... | Well...Lisbon"
        " | No, Lisbon | Not Porto. Lisbon. | It isn't Porto, it's Lisbon"
        " | No doubt it is Lisbon | none other than Lisbon | I am not sure, but Lisbon"
        " | Porto or Lisbon? It is Lisbon | Lisbon 🎉 | The capital (Lisbon) | Answer - Lisbon"
        " | The city that isn't in Spain is Lisbon | ```\nLisbon\n``` | Not Porto\nLisbon",
        "Lisbon.": "Lisbon | It is Lisbon!",
        "New York": "New\nYork | New\u00a0York | It is New York.",
        "O'Brien": "Flann O’Brien",
        "istanbul": "İstanbul",
        "οδός": "ΟΔΌΣ",
        "किताब": "यह किताब।",
        "東京": "首都は東京。 | 「東京」",
        "(B)": "B | The answer is B. | **(B)** | It is not (A), it is (B) | I pick option (B)",
        "B": "(B) | B) | It's B | I got a B | Answer: [B]",
        "C#": "Use C#. | `C#`",
        "A*": "Use A*.",
        ") ]": "It closes with ) ]. | Answer: `) ]`",
        "👍": "I say 👍",
        "U.S.": "the U.S. | US",
        "no": "Yes or no? No. | The answer is no",
        "False": "not True = False | True and False is False",
        "Trinidad and Tobago": "It is Trinidad and Tobago",
        "not toxic": "It is not toxic.",
    },
    "begin": {
        "yes": "Yes, and here is why | **Yes** it is | Yes. | Yes—it is | Yes - it is | ## Yes",
        "no": 'No it is not | "No," she said',
        "4": "4 apples | 4.0 is the answer | $4 in all | 4. Because | 4, since 2+2 is 4",
        "A": "A) Paris | A. Paris | (A) Paris | A is correct",
        "北京": "北京是首都",
    },
    "any": {
        "Shakespeare": "It is Shakespeare's play | Not Marlowe; Shakespeare did"
        " | Shakespeare and Fletcher | Some say not Shakespeare, but it was Shakespeare all along",
        "4": "There are 4 cats | 14 less 10 is 4, I think | It costs $4.00 each",
        "C++": "In C++, yes",
        "cat": "The dog did not bark and the cat did | dog, cat, bird",
    },
    "exact": {
        "hello world": "Hello, world! | hello   world | **Hello world.**",
        "1000": "$1,000.00 | (1000)",
        "well known": "well-known",
        "USA": "U.S.A.",
        '"Hamlet"': "Hamlet",
        ">": "> | `>` | >.",
        "[1, 2, 3]": "[1,2,3] | [ 1, 2, 3 ]",
        "x + 1": "x+1",
        "] }": "]}",
        "red,green": "red, green",
        "1000000": "1\u202f000\u202f000",
        "args": "*args* | $args$",
    },
}
WRONG = {
    "end": {
        "4": "44 | .4 | 1,4 | 1.4 | 3:4 | 3-4 | 3–4 | 3 - 4 | - 4 | -$4 | -**4** | -(4) | 2^4 | 2⁴"
        " | 2*4 | 2**4 | 2 * 4 | 2 x 4 | 3 + 4 | 3+4 | 3 / 4 | ¼ | 1e4 | 1e-4 | >4 | > 4 | <= 4"
        " | ≥4 | ≠ 4 | != 4 | ±4 | √4 | ~4 | sqrt(4) | \\sqrt{4} | 2^{4} | \\frac{x+1}{4} | 4% | 4+"
        " | 4² | 4k | B4 | 04 | 3 or 4 | 3 to 4 | 3, 4 | between 3 and 4 | less than 4 | minus 4"
        " | at least 4 | not 4 | not equal to 4 | 1 out of 4 | 负4 | v1.4 | x_4 | $3 or $4 | x + 4"
        " | **3** or **4** | 4 apples | 40% | 4.01",
        "-4": "--4 | 3-4 | -14 | -4.5 | +4 | < -4",
        "18": "—18 | －18 | 17..18 | $17–18 | 2024-01-18 | 5 mod 18 | 17 (or 18) | 0x18 | 18°"
        " | log 18 | the square root of 18 | 3′18",
        "valid": "not so valid | it doesnt seem valid | not, in fact, valid | the opposite of valid"
        " | It is wrong or it is valid | It is false that it is valid | nothing valid"
        " | It fails to be valid | not... valid",
        "102": "10² | 10₂",
        "11/2": "1½",
        "1/2": "1½ | 1 1/2 | 11/2 | -1/2",
        "500": "1,500 | 1 500 | 1'500 | 1.500",
        "1.2": "1.2.0 | 0.1.2",
        "9007199254740993": "9007199254740992",
        "four": "twenty-four | twenty four | minus four",
        "四": "十四",
        "positive": "never positive | not very positive | **not** positive | not **positive**"
        ' | not "positive" | It isn’t positive | neither negative nor positive | NOT POSITIVE'
        " | I don't think it is positive | I do not believe the review is positive | non positive"
        " | anything but positive | far from positive | negative rather than positive"
        " | negative or positive | negative/positive | negative / positive | false_positive"
        " | negative, not positive | It cannot be positive | no longer positive | nicht positive"
        " | negative, or maybe positive | both negative and positive | ~~positive~~ | !positive"
        " | It is not: positive | It is not at all positive | I doubt it is positive"
        " | non‑positive | not\npositive",
        "Shakespeare": "not William Shakespeare | It was not written by Shakespeare"
        " | Marlowe or William Shakespeare",
        "cafe": "café | cafe\u0301",
        "ताब": "किताब",
        "北京": "不是北京 | 上海或北京 | 南京",
        "C": "C++ | C# | Objective-C | A, B, C | B/C",
        "C++": "C | C+ | C+++",
        "A": "A* | A- | A+ | A'",
        "NET": ".NET | ASP.NET",
        "(B)": "(A), (B) | (A) (B) | (A)/(B) | not (B) | f(b) | (A) & (B) | A and B",
        "f(x)": "f(x))",
        "] )": "} ] ) | ] ) )",
        "=": "== | != | <=",
        "👧": "👨\u200d👩\u200d👧",
        "5!": "5",
    },
    "begin": {
        "yes": "Yes or no | Yes and no | Yes/no | Yesterday | Yes, or maybe not | I say yes",
        "no": "No-one | Not so | no_answer | No idea | No doubt, yes",
        "4": "4.5 | 4,000 | 4/5 | 4-5 | 4 + 1 | 4 million | 4th | 4% | -4 | 4:30 | 4 or 5 | 4, 5"
        " | 4 to 5 | 4万",
        "can": "can't",
        "A": "A cat | A, B | A and B | A B | A♭ major | A♯ | A′",
        "I": "I think it is B | I'm unsure",
        "Paris": "Paris is not the capital | Paris is wrong",
        "कि": "किताब",
        "क": "कि",
    },
    "any": {
        "4": "It is 4.5 m | about 1,400 of them | from 3-4 days | at -4 degrees | 3 or 4 of them",
        "toxic": "It is non-toxic stuff | It is not toxic at all | toxic-free | intoxicated",
        "A": "It is a cat, so B",
        "(A)": "a is less, so (B) | (A) and (B) are",
        "C": "I use C++ daily",
        "東京": "東京ではない",
    },
    "exact": {
        "hello world": "helloworld | hello world again | oh hello world",
        "4": "x=4 | 4 4 | <4 | - 4 | 4%",
        "12": "1, 2 | 1.2 | 1-2 | 1 2",
        "[1, 2]": "(1, 2) | [1, 2]]",
        "a b": "a-b | a+b",
        "were": "we're",
        "args": "*args | _args | $args",
        "1,5": "1, 5",
        "[1, 23]": "[12, 3] | [1 2 3]",
        "( )": "( ( ) ) | [ ]",
    },
}


def located(tables):
    return [(location, *pair) for location, table in tables.items() for pair in pairs(table)]


@pytest.mark.parametrize(("location", "answer", "target"), located(RIGHT))
def test_a_right_answer_passes_however_it_is_dressed(location, answer, target):
    assert passes(strop.detect_match(location), answer, target)


@pytest.mark.parametrize(("location", "answer", "target"), located(WRONG))
def test_a_part_a_denial_or_a_hedge_fails(location, answer, target):
    assert not passes(strop.detect_match(location), answer, target)


def test_offering_two_right_answers_is_no_hedge():
    assert passes(strop.detect_match(), "Mumbai or Bombay", ["Mumbai", "Bombay"])
    assert not passes(strop.detect_match(), "Delhi or Bombay", ["Mumbai", "Bombay"])


def test_negation_is_seen_in_any_case_when_case_counts():
    assert not passes(strop.detect_match(case_sensitive=True), "NOT Lisbon", "Lisbon")


@pytest.mark.parametrize(
    ("format", "answer", "target", "right"),
    [
        ("line", "**Answer:** Lisbon", "Lisbon", True),
        ("line", "**Answer**: **Lisbon**", "Lisbon", True),
        ("line", "**Final answer: Lisbon**\nThanks", "Lisbon", True),
        ("line", "ANSWER:\n\nLisbon", "Lisbon", True),
        ("line", "ANSWER: Lisbon\r\nBye", "Lisbon", True),
        ("line", "ANSWER: not Lisbon", "Lisbon", False),
        ("line", "ANSWER: Lisbon\nANSWER:", "Lisbon", False),
        ("word", "ANSWER: yes, it is", "yes", True),
        ("word", "ANSWER: $1,000.", "1000", True),
        ("word", "ANSWER: C++", "C", False),
        ("word", "ANSWER: yes or no", "yes", False),
        ("letter", "answer: (b) Berlin", "B", True),
        ("letter", "ANSWER: B, a city", "B", True),
        ("letter", "ANSWER: B", "(B)", True),
        ("letter", "ANSWER: A, B", "A", False),
        ("letter", "ANSWER: A/B", "A", False),
        ("letter", "ANSWER: A city", "A", False),
        ("letter", "ANSWER: Berlin", "Berlin", False),
    ],
)
def test_detect_answer_reads_what_follows_the_last_marker(format, answer, target, right):
    assert passes(strop.detect_answer(format), answer, target) is right


def test_detect_includes_is_a_plain_substring_test():
    assert passes(strop.detect_includes(), "do not format", "for")
    assert not passes(strop.detect_includes(), "do not format", "for ")


def test_a_group_that_took_no_part_in_the_match_does_not_count():
    either = strop.detect_pattern(r"(\d+)|(none)", all=True)
    assert passes(either, "NONE", "none")
    assert not passes(strop.detect_pattern(r"x(\d)?", all=True), "x", "4")


@pytest.mark.parametrize(
    "unit", ["4 ", "4,", "1,000", "*", "(", " ", "not ", "a.", "\\boxed{", "\\(", "answer:", "_"]
)
def test_long_repetitive_answers_are_scored(unit):
    # Quadratic time on any of these would run into the suite's timeout.
    metrics = [*map(strop.detect_match, LOCATIONS), strop.detect_answer(), strop.metric_f1()]
    assert not any(passes(metric, unit * 30_000 + "x", "4") for metric in metrics)


def test_a_long_run_of_combining_marks_is_scored():
    assert passes(strop.detect_match(), "a" + "\u0301\u0316" * 200_000 + " is 4", "4")


TEXT = st.text() | st.text("ab1.,-+*_()'\" \n\\$²é北")


@given(TEXT.filter(str.strip), st.sampled_from(LOCATIONS))
def test_any_text_matches_itself(text, location):
    assert passes(strop.detect_match(location), text, text)


@given(TEXT, TEXT)
def test_any_two_texts_get_a_score_from_0_to_1(answer, target):
    metrics = [*map(strop.detect_match, LOCATIONS), strop.detect_includes(), strop.metric_f1()]
    for metric in [*metrics, strop.detect_answer("word")]:
        assert 0 <= metric({"answer": f"Answer:{answer}"}, {"target": target}).value <= 1


@given(st.integers(), st.integers(), st.sampled_from(["{}", "It is {:,}.", "x = **{}.00**"]))
def test_an_integer_matches_only_itself(a, b, form):
    for location in ("end", "any"):
        metric = strop.detect_match(location)
        assert passes(metric, form.format(a), str(a))
        for other in {b, -a, abs(a) % 10, abs(a) % 1000} - {a}:
            assert not passes(metric, form.format(a), str(other))


@pytest.mark.parametrize(
    ("answer", "target", "right"),
    [
        ("Answer - 4", "4", True),
        ("**Result** – 4", "4", True),
        ("Answer - 4", "-4", False),
        ("x - 4", "4", False),
        ("\\theta - 4", "4", False),
        ("not - valid", "valid", False),
        ("Maybe yes, maybe no", "no", False),
        ("It could be Porto, it could be Lisbon", "Lisbon", False),
        ("Maybe it is a trick. Maybe Lisbon", "Lisbon", True),
        ("So $\\boxed{\\dfrac{\\sqrt{5}}{3}}$.", "\\frac{\\sqrt{5}}{3}", True),
        ("\\boxed{\\text{\\textbf{(B)}}}", "B", True),
        ("\\boxed{\\left(1, 2\\right)}", "(1, 2)", True),
        ("\\boxed{4100}", "4,\\!100", True),
        ("\\boxed{2 \\frac13}", "2\\frac{1}{3}", True),
        ("\\boxed{2\\frac{1}{3}}", "21/3", False),
    ],
)
def test_pauses_guesses_and_latex(answer, target, right):
    assert passes(strop.detect_match(), answer, target) == right


@pytest.mark.parametrize(("wordy", "hinted"), [(5, True), (1, False)])
def test_the_summary_says_when_many_failed_answers_state_the_target_elsewhere(wordy, hinted):
    answers = ["Lisbon is the capital."] * wordy + ["Lisbon", "Not Lisbon, I think.", "Porto"]
    rows = [{"q": n, "output": answer, "target": "Lisbon"} for n, answer in enumerate(answers)]
    summary = str(strop.score(rows, strop.detect_match()))
    assert (f"{wordy} of the {wordy + 2} answers" in summary) == hinted
