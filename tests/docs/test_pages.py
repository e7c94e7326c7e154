"""What can be checked of the manual without running it."""

import ast
import re
import shlex
from importlib.util import find_spec

import pytest

from benchmarks.__main__ import parser as benchmark_parser
from docs import write_settings
from spark_rec.cli import cli
from spark_rec.config import fields, load_job
from spark_rec.engine.threads import ThreadEngine
from spark_rec.models import REGISTRY, model_class
from tests.docs.pages import HOW_TO, PAGES, ROOT, anchors, blocks, commands, links
from tests.local import history

BLOCKS = [block for page in PAGES for block in blocks(page)]
JOB_FILES = sorted(ROOT.glob("conf/*.toml"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def check_job(file, assignments=(), flags=None):
    job = load_job(file and str(file), assignments, flags)
    job.models(job.evaluate.models)


def check_spark_rec(name, *arguments):
    given = cli.commands[name].make_context(name, list(arguments)).params
    if "assignments" in given:
        flags = {key: value for key, _ in fields() if (value := given.get(key.replace(".", "_")))}
        # A job file that an earlier block writes is checked where that block stands, or by running it.
        paths = given["job_file"], f"conf/{given['job_file']}"
        file = next((ROOT / path for path in paths if path and (ROOT / path).is_file()), None)
        check_job(file, given["assignments"], flags)


def check_command(words):
    match words:
        case ["spark-rec", *arguments]:
            check_spark_rec(*arguments)
        case ["spark-submit", *arguments]:
            [launcher] = [word for word in arguments if word.startswith("jobs/")]
            assert (ROOT / launcher).is_file()
            check_spark_rec((ROOT / launcher).stem, *arguments[arguments.index(launcher) + 1 :])
        case ["make", "benchmark", arguments]:
            benchmark_parser().parse_args(shlex.split(arguments.removeprefix("ARGS=")))
        case ["python" | ".venv/bin/python", "-m", "benchmarks", *arguments]:
            benchmark_parser().parse_args(arguments)
        case ["python" | ".venv/bin/python", "-m", module, *_]:
            assert find_spec(module)
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case _:
            assert words == [".", ".venv/bin/activate"], "nothing here knows this command"


@pytest.fixture
def secrets(monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", "".join(file.read_text() for file in [*PAGES, *JOB_FILES])):
        monkeypatch.setenv(name, f"value-of-{name}")


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.place)
def test_a_block_is_valid_and_is_run_or_says_why_not(block, secrets, tmp_path):
    assert block.role != "run" or block.language in ("sh", "python"), "see tests/docs/pages.py for the marks"
    if block.language == "sh":
        for words in commands(block.text):
            check_command(words)
    elif block.language == "python":
        ast.parse(block.text, block.place)
    elif block.language == "toml":
        (tmp_path / "job.toml").write_text(block.text)
        check_job(tmp_path / "job.toml")
    else:
        assert block.language == "text"


@pytest.mark.parametrize("file", JOB_FILES, ids=lambda file: file.name)
def test_a_job_file_and_its_commands_are_valid(file, secrets):
    check_job(file)
    examples = list(commands("\n".join(re.findall(r"^#   (.+)", file.read_text(), re.MULTILINE))))
    assert examples
    for words in examples:
        check_command(words)


@pytest.mark.parametrize("file", JOB_FILES, ids=lambda file: file.name)
def test_a_job_file_is_run_by_the_manual_or_against_its_storage(file):
    if not any(f"conf/{file.name}" in block.text for block in BLOCKS if block.role == "run"):
        assert any(f"../conf/{file.name}" in links(page) for page in PAGES)
        assert any(file.name in test.read_text() for test in ROOT.glob("tests/integration/**/*.py"))


@each_page
def test_links_lead_to_files_and_headings(page):
    for link in links(page):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    assert {ROOT / link for link in links(ROOT / "README.md")} >= set(PAGES) - {ROOT / "README.md"}


def test_the_code_cites_pages_that_exist():
    files = [
        file for folder in ("spark_rec", "benchmarks", "tests") for file in ROOT.glob(f"{folder}/**/*.py")
    ]
    text = "".join(file.read_text() for file in [*files, *JOB_FILES])
    assert [name for name in re.findall(r"\bdocs/[\w/-]+\.md", text) if not (ROOT / name).exists()] == []


@each_page
def test_the_keys_that_a_page_names_exist(page):
    keys = {key for kind in REGISTRY for key, _ in fields(model_class(kind))} | dict(fields()).keys()
    sections = "|".join({key.partition(".")[0] for key in keys})
    named = set(re.findall(rf"`((?:{sections})\.[a-z_.]+)[`=]", page.read_text()))
    assert named - keys - {"model.json"} == set()


def test_the_settings_page_is_current():
    assert write_settings.PAGE.read_text() == write_settings.page(), "run python -m docs.write_settings"


def test_every_model_is_in_the_table_of_choices():
    choices = (ROOT / "docs" / "models.md").read_text().split("\n## ")[1]
    assert [name for name in REGISTRY if f"`{name}`" not in choices] == []


def test_the_how_to_counts_its_files_and_lines():
    written = [block for block in blocks(HOW_TO) if block.role == "file"]
    new = [block.text for block in written if not (ROOT / block.detail).exists()]
    added = [block.text for block in written if (ROOT / block.detail).exists()]
    lines, registry = ("".join(texts).count("\n") for texts in (new, added))
    assert f"{len(new)} new file of {lines} lines, and {registry} line in the registry" in HOW_TO.read_text()


def test_the_architecture_page_names_code_that_exists():
    text = (ROOT / "docs" / "architecture.md").read_text()
    files = re.findall(r"`([\w/]+\.py)`", text)
    assert [file for file in files if not (ROOT / "spark_rec" / file).is_file()] == []
    trace = text.partition("## One job, from file to table")[2].partition("\n## ")[0]
    names = {part for name in re.findall(r"`([\w.]+)(?<!\.py)`", trace) for part in name.split(".")}
    source = "".join(file.read_text() for file in ROOT.glob("spark_rec/**/*.py"))
    assert names
    assert names - set(re.findall(r"(?:def|class) (\w+)", source)) == set()


def test_the_worked_layout_is_the_engines():
    [diagram] = blocks(ROOT / "docs" / "architecture.md")
    (items, *users), (_, *arrays) = zip(*(line.split("|") for line in diagram.text.splitlines()), strict=True)
    ratings = [
        (int(user), item, float(cell))
        for _, user, *cells in map(str.split, filter(str.strip, users))
        for item, cell in zip(items.split(), cells, strict=True)
        if cell != "."
    ]
    built = history(ratings).records(ThreadEngine(2, 1 << 30, 1)).collect()
    for name, *shown in (re.split(r" {2,}", line.strip()) for line in arrays):
        actual = [getattr(block if "ids" in name else block.matrix, name).tolist() for block in built]
        assert shown == [" ".join(str(cell).removesuffix(".0") for cell in part) for part in actual], name
