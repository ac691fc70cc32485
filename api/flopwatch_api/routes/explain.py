from fastapi import APIRouter

from flopwatch.analysis.counters.explain import explain
from flopwatch.schemas.explanation import Explanation
from flopwatch.store.queries.detail import get_result
from flopwatch_api.parameters import StoreDep

router = APIRouter()


@router.get("/results/{result_id}/explanation")
def explain_result(store: StoreDep, result_id: str) -> Explanation:
    """A result's likely limits with their evidence, its metrics beside the baseline's, and its roofline."""
    with store.read() as connection:
        return explain(get_result(connection, result_id))
