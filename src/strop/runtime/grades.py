from strop.runtime.score import GRADES as GRADES
