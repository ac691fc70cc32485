"""Chooses the recipes for a build with no device."""

from collections.abc import Sequence

from flopwatch.build.recipe import Recipe, compiles_shape_in
from flopwatch.core.records import Shape
from flopwatch.variants.variant import Variant


def recipes_for(wanted: Sequence[tuple[Variant, Shape]], arch: str) -> list[Recipe]:
    """One recipe for each variant; where sizes are compiled in, one for each shape that it takes."""
    recipes = (
        Recipe.of(variant, arch, shape)
        for variant, shape in wanted
        if not (compiles_shape_in(variant) and variant.refusal(shape))
    )
    return list(dict.fromkeys(recipes))
