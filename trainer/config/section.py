"""What the recipe's sections share: their base class, the types of their values, and defaults that vary."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from data_prep.common.errors import UserError, did_you_mean

Keys = dict[str, Any]
"""Values by dotted recipe key, such as `train.epochs`."""
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Address = Annotated[str, Field(pattern=r"^(?i)https?://.")]
FIRST_THAT_FITS = Field(union_mode="left_to_right")
ONE_OR_MORE = BeforeValidator(lambda given: [given] if isinstance(given, str) else given or ())
Names = Annotated[tuple[str, ...], ONE_OR_MORE]

Case = frozenset[str]
"""Facts about a run, in the words of the manual. Join cases with `|`."""
GPU = Case({"on a GPU"})
CONVOLUTIONAL = Case({"for a convolutional network"})
SIGLIP = Case({"for SigLIP"})
STUDENT = Case({"for a student"})
CLEAN_LABELS = Case({"with `labels: clean`"})
SPECIES = Case({"with `data.species`"})
CARDS = Case({"for a probe on cards"})
FOLDS = Case({"with `data.split.folds`"})
LAST_BLOCKS = Case({"with `tune: last-blocks`"})
FULL = Case({"with `tune: full`"})
ALIGN_TO = Case({"if you set `align_to`"})
OTHER_CAMERAS = Case({"if you set `other_cameras`"})


class Unless:
    """The values that take the place of a key's default. The first case that holds decides."""

    def __init__(self, cases: Mapping[Case, Any]) -> None:
        self.cases = cases


class Section(BaseModel):
    """The base of every section. It is frozen, refuses unknown keys, and takes a null as left out."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {did_you_mean(str(key), cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}

    @classmethod
    def checked(cls, content: Any, origin: str = "as given") -> Self:
        """Return the section, or raise a UserError that names each wrong key."""
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            problems = "".join(f"\n  {_describe(problem)}" for problem in error.errors())
            raise UserError(f"The recipe {origin} needs correcting:{problems}") from error

    def by_key(self, only_given: bool = False) -> Keys:
        """Return the values by dotted key, as JSON has them."""
        keys: Keys = {}
        for name, value in self.model_dump(mode="json", exclude_unset=only_given).items():
            section = getattr(self, name)
            if isinstance(section, Section):
                keys |= {f"{name}.{key}": inner for key, inner in section.by_key(only_given).items()}
            else:
                keys[name] = value
        return keys


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"])) or "top level"
    if problem["type"] == "missing":
        return f"{key}: this key is required."
    if problem["type"] == "value_error":
        return f"{key}: {str(problem['ctx']['error']).rstrip('.')}" + ("" if problem["msg"].endswith("?") else ".")
    expected = {"model_type": "it should hold keys and values", "tuple_type": "it should be a list, as in [a, b]"}
    return f"{key}: {expected.get(problem['type'], problem['msg'])}, not {problem['input']!r:.80}."
