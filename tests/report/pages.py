"""Reports made with no JVM, and what a parser finds in them."""

from dataclasses import replace
from html.parser import HTMLParser

import pandas as pd

from spark_rec.config import load_job
from spark_rec.engine.threads import ThreadEngine
from spark_rec.evaluation.compare import compare, plan_comparison
from spark_rec.model_selection.folds import EvaluationInputs
from spark_rec.report.page import evaluation_page
from spark_rec.report.samples import UserSampler
from tests.local import STARS, extra_tables, history
from tests.samples import two_tastes

HOSTILE = [
    "<script>document.title='run'</script>",
    "<img src='{url}/image' onerror=\"document.title='run'\">",
    "</bdi></style></svg><link rel=stylesheet href='{url}/sheet'>",
    "\"'><iframe src='{url}/frame'></iframe>",
    "{{{{ 7 * 7 }}}} &amp; Zoë <!--",
]


def evaluated(rows, *settings, items=None, feedback=STARS, summary=None, users=4):
    """The evaluation that the job with these settings gives, and the job."""
    job = load_job(None, settings)
    counts = {"columns": {"user": "user"}, "rows_read": len(rows), "rows_kept": len(rows), "skipped": {}}
    read = replace(history(rows, feedback), summary=counts | (summary or {}))
    plan = plan_comparison(job.models(job.evaluate.models), job.evaluate.metrics)
    inputs, sampler = EvaluationInputs(read, None, extra_tables(items=items)), UserSampler(users, job.seed)
    return compare(ThreadEngine(2, 1 << 30), plan, inputs, job.evaluate, job.seed, sampler), job


def page_of(evaluation, job):
    return evaluation_page(evaluation, job.model_dump(mode="json"), {"Reading": 1.25})


def hostile_page(url):
    """A page with markup wherever a user's text can go, and that markup."""
    texts = [text.format(url=url) for text in HOSTILE]
    rows = two_tastes()
    rows["user"] = [f"{texts[user % 5]}{user}" for user in rows["user"]]
    items = pd.DataFrame({"item": range(40), "title": texts * 8})
    summary = {"columns": {"user": texts[0]}, "skipped": {"no item": {"rows": 5, "samples": texts}}}
    settings = (
        'evaluate.models=["ials", "user-knn"]',
        f"input.path=/{texts[1]}",
        f"spark.app.name=a{texts[2]}",
    )
    evaluation, job = evaluated(rows, *settings, items=items, summary=summary)
    trial = {"model": "ials", "settings": {"reg_exponent": 0.6}, "score": 0.3, "weight": 0.5}
    search = {"purpose": "likes", "metric": "ndcg@20", "reason": texts[0], "score": 0.3}
    evaluation.results["ials"].notes["auto"] = [search | {"trials": [trial], "chosen": [trial, trial]}]
    return page_of(evaluation, job), texts


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self._pieces = set(), set(), []
        self.feed(page)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self._pieces.append(data)
