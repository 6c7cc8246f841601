"""What an endpoint of the API is, and what it is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from geoat_edge.core.errors import GeoatError, UsageError, first_problem
from geoat_hub.access.users import Right, User
from geoat_hub.hub import Hub

Model = TypeVar("Model", bound=BaseModel)


class Refusal(GeoatError):
    """Answers with this HTTP status. A `UsageError` or an `InputError` answers with 400."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class Call:
    hub: Hub
    user: User
    request: Request
    body: bytes

    @property
    def path(self) -> Mapping[str, str]:
        return self.request.path_params

    def query(self, model: type[Model]) -> Model:
        """A parameter that is left empty, as by a form, counts as not given."""
        try:
            return model.model_validate(
                {key: text for key, text in self.request.query_params.items() if text}
            )
        except ValidationError as error:
            raise UsageError(first_problem(error)) from None

    def json(self, model: type[Model]) -> Model:
        try:
            return model.model_validate_json(self.body)
        except ValidationError as error:
            raise UsageError(first_problem(error)) from None


class Endpoint(NamedTuple):
    """`answer` runs on a worker thread, and gives a Starlette response or something to send as JSON."""

    method: Literal["GET", "POST", "PUT", "DELETE"]
    path: str
    """Under /api/v1, such as /nodes/{node}."""
    answer: Callable[[Call], Any]
    right: Right | None = "view"
    largest_body: int = 64_000
