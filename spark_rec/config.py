"""The job file: read, overridden from the command line, and checked before Spark starts."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field
from pydantic.fields import FieldInfo

from spark_rec.data.settings import InputSettings
from spark_rec.engine.settings import EngineSettings
from spark_rec.environment import expand
from spark_rec.errors import ConfigError
from spark_rec.evaluation.settings import EvaluateSettings, TuneSettings
from spark_rec.models import DEFAULT, FACTORS, model_class
from spark_rec.ranking.settings import PredictSettings, RecommendSettings, SimilarSettings
from spark_rec.report.settings import ReportSettings
from spark_rec.settings import Settings, nearest
from spark_rec.spark.session.submitted import shipped_file
from spark_rec.storage.settings import GateSettings, OutputSettings

if TYPE_CHECKING:
    from spark_rec.models.base import Model


class ModelChoice(Settings):
    """The keys under `model.` that are not a model's own."""

    section = "model."

    name: str | None = None
    """The model to train; `spark-rec models` lists them. Default: auto, or ials where a key such as
    `model.rank` is set."""
    path: str | None = Field(None, min_length=1)
    """A saved model to use in place of training. The input then holds the whole history of each user."""
    warm_start: str | None = Field(None, min_length=1)
    """A saved model to start training from. New users and items start afresh."""


class Job(Settings):
    """Every setting of a command, with a field for each section of the job file."""

    input: InputSettings = Field(default_factory=InputSettings)
    output: OutputSettings = Field(default_factory=OutputSettings)
    model: ModelChoice = Field(default_factory=ModelChoice)
    recommend: RecommendSettings = Field(default_factory=RecommendSettings)
    predict: PredictSettings = Field(default_factory=PredictSettings)
    similar: SimilarSettings = Field(default_factory=SimilarSettings)
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings)
    tune: TuneSettings = Field(default_factory=TuneSettings)
    gates: GateSettings = Field(default_factory=GateSettings)
    report: ReportSettings = Field(default_factory=ReportSettings)
    engine: EngineSettings = Field(default_factory=EngineSettings)
    seed: int = 0
    """Seeds every random choice."""
    hyperparameters: dict[str, Any] = Field({}, exclude=True)
    spark: dict[str, str] = {}

    def models(self, names: Iterable[str] = ()) -> list["Model"]:
        """Return the named models, or else the job's own, each with those keys under `model.` that it has."""
        classes = [
            model_class(name) for name in list(names) or [self.model.name or self._default_model_name()]
        ]
        valid = dict.fromkeys(
            [*ModelChoice.model_fields, *(key for kind in classes for key in kind.model_fields)]
        )
        for key in self.hyperparameters:
            if key not in valid:
                owners = " or ".join(kind.name for kind in classes)
                raise ConfigError(f"Unknown key model.{key} for {owners}. {nearest(key, valid, 'model.')}")
        given = self.hyperparameters
        return [kind(**{key: given[key] for key in given if key in kind.model_fields}) for kind in classes]

    def _default_model_name(self) -> str:
        """Settings such as `model.rank` ask for a factor model, where the default would choose its own."""
        own = self.hyperparameters.keys() <= model_class(DEFAULT).model_fields.keys()
        return DEFAULT if own else FACTORS


def fields(section: type[Settings] = Job) -> Iterator[tuple[str, FieldInfo]]:
    """Yield every key of the job file with its field, apart from those of each model and of Spark."""
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from fields(field.annotation)
        elif field.description:
            yield section.section + name, field


def load_job(
    file: str | None, assignments: Iterable[str] = (), flags: Mapping[str, Any] | None = None
) -> Job:
    """Return the job that the file describes, overridden by each `key=value` and then by the flags' keys."""
    keys = dict(_flatten(_read(file))) if file else {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set takes key=value, as in --set model.rank=64, not {assignment!r}.")
        keys |= _flatten({key.strip(): _value(text)})
    keys = expand(keys | dict(flags or {}))

    known = dict(fields())
    tree: dict[str, Any] = {"hyperparameters": {}, "spark": {}}
    for key, value in keys.items():
        *sections, name = key.split(".")
        if len(sections) > 1 and (table := ".".join(sections[:2])) in known and known[table].default == {}:
            # The name of an event type or of a column may hold periods.
            tree.setdefault(sections[0], {}).setdefault(sections[1], {})[key[len(table) + 1 :]] = value
        elif key in known:
            branch = tree
            for section in sections:
                branch = branch.setdefault(section, {})
            branch[name] = value
        elif sections == ["model"]:
            tree["hyperparameters"][name] = value
        elif sections[:1] == ["spark"]:
            tree["spark"][key] = str(value).lower() if isinstance(value, bool) else value
        else:
            raise ConfigError(f"Unknown key {key}. {_suggest(key, known)}")
    return Job(**tree)


def _suggest(key: str, known: Iterable[str]) -> str:
    every = [*known, *(f"model.{name}" for name in model_class(FACTORS).model_fields)]
    misplaced = [valid for valid in every if valid == f"{key}.path"] or [
        valid for valid in every if valid.endswith("." + key.rpartition(".")[2])
    ]
    return f"Did you mean {misplaced[0]}?" if len(misplaced) == 1 else nearest(key, every)


def _read(file: str) -> dict[str, Any]:
    try:
        data = (not Path(file).exists() and shipped_file(file)) or Path(file).read_bytes()
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read the job file {file}: {error.strerror}.") from None
    except ValueError as error:
        raise ConfigError(
            f"The job file {file} is not TOML in UTF-8: {error}. Ratings go after --input."
        ) from None


def _value(text: str) -> Any:
    """Scalars stay text for each key to read by its own type, so the path `2024.10` keeps its 0."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    return value if isinstance(value, str | list | dict) else text


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
