"""A model's name and arguments, from the user's choice until it is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from torchcaps.models.arguments import bind_one, parameters_of
from torchcaps.models.base import Model
from torchcaps.models.memory import refuse_if_too_large
from torchcaps.models.registry import model_class, resolve_arguments


@dataclass(frozen=True)
class ModelSpec:
    """The arguments are resolved once. What the data settles is added to them afterwards.

    Attributes:
        arguments: Checked, and with every default.
        chosen: Those that the user or the recipe gave a value.
    """

    name: str
    arguments: dict[str, Any]
    chosen: frozenset[str] = frozenset()

    @classmethod
    def resolve(
        cls, name: str, given: Mapping[str, Any], base: Mapping[str, Any] | None = None
    ) -> Self:
        """`given` is the user's. It overrides `base`, a recipe's or an earlier run's arguments.

        So does a preset that it names, unless `base` has that one already.
        """
        values = dict(base or {})
        if (preset := given.get("preset")) != values.get("preset", "default"):
            values |= model_class(name).presets.get(str(preset), {})
        values |= given
        chosen = frozenset(key for key, value in values.items() if value is not None)
        return cls(name, resolve_arguments(name, values), chosen)

    @property
    def model_class(self) -> type[Model]:
        return model_class(self.name)

    def with_arguments(self, **found: Any) -> Self:
        """With those of these arguments that the model takes."""
        arguments = {
            key: bind_one(self.name, parameter, found[key]) if key in found else self.arguments[key]
            for key, parameter in parameters_of(self.model_class).items()
            if key in found or key in self.arguments
        }
        return replace(self, arguments=arguments)

    def with_derived(self, lengths: Sequence[int], multi_label: bool) -> Self:
        """With the arguments of `Model.derive`, but for those that were chosen."""
        derived = self.model_class.derive(self.arguments, lengths, multi_label)
        return self.with_arguments(**{key: derived[key] for key in derived.keys() - self.chosen})

    def image_sides(self) -> tuple[int, int]:
        """See `Model.image_sides`."""
        return self.model_class.image_sides(self.arguments)

    def check_memory(self, batch_size: int) -> None:
        """Raise if training would not fit in memory. Nothing is allocated."""
        refuse_if_too_large(self.name, self.model_class, self.arguments, batch_size)

    def build(self) -> Model:
        """With fresh weights from the global generator."""
        return self.model_class(**self.arguments)
