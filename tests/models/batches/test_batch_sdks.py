"""A batch reaches a server alike from strop and from each provider's own SDK.

The SDKs also accept what the other tests' server answers.
"""

import io
import json

import anthropic
import openai
import pytest
from batch_server import serve
from canned import KEY
from google import genai

import strop


def run(server, provider, **options):
    """The requests of a run of one row, by method and path. The server is left as it began."""
    program, llm = strop.module("word -> answer"), server.llm(provider, **options)
    frame = strop.run_dataset(program, [{"word": "w1"}], llm=llm, batch=True, cache=False)
    assert frame["result"].tolist() == ["w1"]
    seen, batch = {(how, path): rest for how, path, *rest in server.seen}, server.batches[0]
    server.seen, server.batches, server.files = [], [], {}
    return seen, batch


def assert_same(ours, server, *headers):
    assert server.seen
    for how, path, their_headers, theirs in server.seen:
        our_headers, body = ours[how, path]
        assert [our_headers.get(h) for h in headers] == [their_headers.get(h) for h in headers]
        if isinstance(body, bytes) and body:
            body, theirs = json.loads(body), json.loads(theirs)
        assert body == theirs


@pytest.mark.parametrize(
    ("api", "url"), [(None, "/v1/responses"), ("chat", "/v1/chat/completions")]
)
def test_openai(api, url):
    with serve() as server:
        ours, batch = run(server, "openai", api=api)
        data = ours["POST", "/v1/files"][1]["file"]
        ((key, body),) = batch.requests.items()
        assert json.loads(data) == {"custom_id": key, "method": "POST", "url": url, "body": body}
        with openai.OpenAI(
            base_url=f"{server.url}/v1", api_key=KEY, _strict_response_validation=True
        ) as sdk:
            made = sdk.batches.create(
                input_file_id=sdk.files.create(file=("a.jsonl", data), purpose="batch").id,
                endpoint=url,
                completion_window="24h",
                metadata={"label": batch.label},
            )
            sdk.files.content(sdk.batches.retrieve(made.id).output_file_id)
        assert_same(ours, server, "authorization")


def test_anthropic():
    with serve() as server:
        ours, batch = run(server, "anthropic")
        with anthropic.Anthropic(
            base_url=server.url, api_key=KEY, _strict_response_validation=True
        ) as sdk:
            sdk.messages.batches.list(limit=1)
            requests = [{"custom_id": k, "params": body} for k, body in batch.requests.items()]
            made = sdk.messages.batches.create(requests=requests)
            (line,) = sdk.messages.batches.results(made.id)
        assert line.result.type == "succeeded"
        assert_same(ours, server)


def test_gemini():
    with serve() as server:
        ours, batch = run(server, "gemini")
        data = ours["POST", "/upload/v1beta/files?upload_id=7"][1]
        with genai.Client(
            api_key=KEY, http_options={"base_url": server.url, "api_version": "v1beta"}
        ) as sdk:
            file = sdk.files.upload(file=io.BytesIO(data), config={"mime_type": "jsonl"})
            made = sdk.batches.create(
                model="m", src=file.name, config={"display_name": batch.label}
            )
            ended = sdk.batches.get(name=made.name)
            sdk.files.download(file=ended.dest.file_name)
        assert ended.state.name == "JOB_STATE_SUCCEEDED"
        assert_same(ours, server, "x-goog-upload-command", "x-goog-upload-offset")
        del server.seen[1]  # the SDK sends the file with the headers of the upload's start
        upload = ["protocol", "header-content-length", "header-content-type"]
        assert_same(ours, server, "x-goog-api-key", *(f"x-goog-upload-{h}" for h in upload))
