"""The stages before anything is written. They need no samples, so a dry run takes them too."""

from dataclasses import replace

from edgekit.converters import base
from edgekit.coverage import placement
from edgekit.coverage import repair as repairs
from edgekit.planning.build import Draft
from edgekit.planning.rejections import OperatorRejection, Rejection


def lower(draft: Draft) -> Draft:
    try:
        lowered = base.lower(draft.graph, draft.recipe.candidate)
    except base.InexpressibleError as error:
        raise OperatorRejection(error.message, error.refused) from None
    return replace(draft, graph=lowered.graph, perms=lowered.perms)


def repair(draft: Draft) -> Draft:
    if not draft.recipe.repairs:
        return draft
    found = repairs.repair(draft.graph, draft.recipe.candidate)
    is_whole = found.verdict.listing and not found.verdict.refused  # by the stricter rules, so also by the others
    return replace(draft, graph=found.graph, repairs=found.repairs, verdict=found.verdict if is_whole else None)


def predict_placement(draft: Draft) -> Draft:
    verdict = draft.verdict or placement.predict(draft.graph, draft.recipe.candidate)
    if verdict and (reason := verdict.why_fatal()):
        raise Rejection(reason)
    return replace(draft, verdict=verdict)
