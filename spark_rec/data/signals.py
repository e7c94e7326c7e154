"""What each kind of row says: a positive signal, only that the item was seen, or nothing."""

import json
import shlex
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_rec.data.names import EVENT_WEIGHTS, plain_type
from spark_rec.data.profile import MOST_TYPES, Profile, Reason, RowKind, row_kinds
from spark_rec.data.settings import InputSettings
from spark_rec.dataset.feedback import Feedback
from spark_rec.errors import ConfigError, DataError
from spark_rec.settings import nearest


def with_event_types(feedback: Feedback, profile: Profile, settings: InputSettings, where: str) -> Feedback:
    """Add the weight of each type in the table, and the target. Those that `feedback` has are a model's."""
    found = sorted({kind.type for kind in profile.kinds} - {""})
    if len(found) > MOST_TYPES:
        raise DataError(
            f"The {where} has over {MOST_TYPES} values, too many for event types. Name another column with "
            'input.columns.event, or set it to "" if there is none.'
        )
    _check_agrees(feedback, settings)
    given = {plain_type(name): weight for name, weight in (feedback.events | settings.events).items()}
    weights = {name: given.get(plain_type(name), EVENT_WEIGHTS.get(plain_type(name))) for name in found}
    if None in weights.values() and len({*map(plain_type, found), *given}) > 1:
        line = ", ".join(
            f"{json.dumps(name, ensure_ascii=False)} = {1 if w is None else w:g}"
            for name, w in weights.items()
        )
        unknown = ", ".join(repr(name) for name, weight in weights.items() if weight is None)
        raise DataError(
            f"The {where} has event types with no weight: {unknown}. A positive weight is a positive "
            "signal, 0 drops the row, and a negative weight only marks the item as seen. If they are no "
            'event types, set input.columns.event="". Otherwise adjust these weights, and add:\n'
            f"  --set {shlex.quote(f'input.events={{{line}}}')}"
        )
    events = {name: 1.0 if weight is None else weight for name, weight in weights.items()}
    positive = {weight for weight in events.values() if weight > 0}
    if len(positive) == 1 and not given:
        # The usual weights only set types apart, so a log of purchases alone reads as it does with no types.
        events = {name: min(weight, 1.0) for name, weight in events.items()}
    events = feedback.events | events
    top = max(events.values(), default=0)
    target = (
        settings.target or feedback.target or [name for name, weight in events.items() if weight == top > 0]
    )
    known = {plain_type(name): weight for name, weight in events.items()}
    for name in settings.target if settings.target and not feedback.target else ():
        if known.get(plain_type(name), 0) <= 0:
            usable = [type_name for type_name, weight in events.items() if weight > 0]
            raise DataError(
                f"input.target names {name!r}, but the {where} has no such type with a positive "
                f"weight. {nearest(name, usable)}"
            )
    return replace(feedback, events=events, target=list(target))


def _check_agrees(model: Feedback, settings: InputSettings) -> None:
    saved = {plain_type(name): weight for name, weight in model.events.items()}
    if any(saved.get(plain_type(name), weight) != weight for name, weight in settings.events.items()):
        raise ConfigError(f"input.events contradicts the model's weights, {model.events}. Train again.")
    if (
        settings.target
        and model.target
        and {*map(plain_type, settings.target)} != {*map(plain_type, model.target)}
    ):
        raise ConfigError(f"input.target contradicts the model's, {', '.join(model.target)}. Train again.")


@dataclass(frozen=True)
class Signal:
    weight: float = 1.0
    """What the row's value is multiplied by. NaN if the row only marks the item as seen."""
    seen: bool = True
    dropped: Reason | None = None


def signal_of(kind: RowKind, feedback: Feedback, typed: bool) -> Signal:
    """`typed` says whether the table has event types."""
    if kind.is_zero and feedback.kind == "counts":
        return Signal(dropped=Reason.ZERO_COUNT)
    if not typed:
        return Signal(np.nan if kind.is_blank else 1.0)
    if not kind.type:
        is_rated = feedback.kind == "ratings" and not kind.is_blank
        return Signal(dropped=None if is_rated else Reason.NO_TYPE)
    weight, is_target = feedback.events[kind.type], plain_type(kind.type) in map(plain_type, feedback.target)
    if weight <= 0:
        return Signal(np.nan, dropped=None if weight else Reason.NO_WEIGHT)
    if feedback.kind != "ratings":
        # A view has no quantity, and happened once all the same.
        return Signal(weight, is_target)
    # A rating says more than the type of its event.
    return Signal(np.nan if kind.is_blank else 1.0)


def without_dropped(profile: Profile, signals: Mapping[RowKind, Signal]) -> Profile:
    kinds, skipped = Counter[RowKind](), profile.skipped.copy()
    for kind, rows in profile.kinds.items():
        if reason := signals[kind].dropped:
            skipped[reason] += rows
        else:
            kinds[kind] = rows
    return replace(profile, kinds=kinds, skipped=skipped)


def is_plain(signals: Collection[Signal]) -> bool:
    """Return whether every row that is kept trains the model and counts as seen."""
    return all(signal.dropped or (signal.seen and not np.isnan(signal.weight)) for signal in signals)


def apply_signals(
    signals: Mapping[RowKind, Signal],
    valued: bool,
    rows: int,
    values: np.ndarray | None,
    types: pa.DictionaryArray | None,
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    """Return each row's value, whether it counts as seen, and whether it is kept. None stands for all 1."""
    if all(signal == Signal() for signal in signals.values()) and not any(kind.is_blank for kind in signals):
        return values if valued else None, None, None
    kinds, codes = row_kinds(rows, values, types)
    own = [signals.get(kind, Signal()) for kind in kinds]
    weights = np.array([signal.weight for signal in own], np.float32)[codes]
    if valued and values is not None:
        weights *= np.nan_to_num(values, nan=1.0)
    seen = (
        None
        if all(signal.seen for signal in signals.values())
        else np.array([signal.seen for signal in own])[codes]
    )
    return weights, seen, np.array([not signal.dropped for signal in own])[codes]
