"""The parameters and the response bodies of the API, and their OpenAPI description."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from wsoldeploy.serving.limits import ApiLimits

FILE_FIELD = "file"
RAW_BODY_NAME = "upload"  # the `path` of an image that has no file name

_MAX_CLASS_NAME_LENGTH = 500

_Score = Annotated[float, Field(ge=0, le=1)]


class _Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class LocalizeParameters(_Schema):
    threshold: _Score | None = Field(None, description="From 0 to 1. By default, the server's threshold.")
    class_name: Annotated[str, Field(min_length=1, max_length=_MAX_CLASS_NAME_LENGTH)] | None = Field(
        None, alias="class", description="One of the classes that GET /model lists. By default, the server's class."
    )


class Box(_Schema):
    xyxy: list[int] = Field(min_length=4, max_length=4, description="Pixel edges in the upright image.")
    label: str = Field(description="The class of the box.")
    score: _Score = Field(description="From 0 to 1.")


class Result(_Schema):
    """The image's line of results.jsonl."""

    path: str = Field(description=f"The file name in the multipart request, or '{RAW_BODY_NAME}'.")
    width: int = Field(description="Of the upright image, in pixels.")
    height: int = Field(description="Of the upright image, in pixels.")
    label: str = Field(description="The class of the image.")
    score: _Score = Field(description="The score of that class, from 0 to 1.")
    boxes: list[Box] = Field(description="Sorted by descending score. Empty if no object was found.")
    error: None = Field(description="Always null: a failure has another status.")
    foreground: _Score = Field(0, description="For a model that finds regions: the fraction that they cover.")
    remark: str = Field("", description="A notice about the frame, the pixel size or the intensities that were used.")


class Error(_Schema):
    error: str = Field(description="The cause.")


class Health(_Schema):
    status: Literal["ok"] = Field(description="Always ok, also while the queue is full.")
    request_count: int = Field(description="The requests that are being uploaded, waiting or running.")


class Model(_Schema):
    name: str = Field(description="From the model file.")
    description: str = Field(description="From the model file.")
    sha256: str = Field(description="Of the model file.")
    classes: list[str] = Field(description="Empty for a model that localizes objects of any kind.")
    background_class: str | None = Field(description="The class without regions, which a request cannot select.")
    threshold: _Score = Field(description="For a request that sets none.")
    class_name: str | None = Field(
        serialization_alias="class", description="For a request that sets none. Null is the highest-scoring class."
    )
    mpp: float | None = Field(description="The microns per pixel that override those of the files.")
    device: str = Field(description="cpu or cuda.")
    precision: str = Field(description="float, half or int8.")
    limits: ApiLimits = Field(description="What a request may send.")


def describe_localize_request() -> dict[str, Any]:
    """Return the part of the operation that FastAPI cannot derive, since the endpoint streams the body itself."""
    fields = {
        name: {**schema["anyOf"][0], "description": schema["description"]}  # a query string has no null
        for name, schema in LocalizeParameters.model_json_schema()["properties"].items()
    }
    file_schema = {"type": "string", "format": "binary", "minLength": 1, "description": "The image file."}
    form_schema = {
        "type": "object",
        "properties": {FILE_FIELD: file_schema, **fields},
        "required": [FILE_FIELD],
        "additionalProperties": False,
    }
    return {
        "parameters": [
            {"name": name, "in": "query", "description": schema["description"], "schema": schema}
            for name, schema in fields.items()
        ],
        "requestBody": {
            "required": True,
            "description": "A body of any type other than multipart/form-data is the image file itself.",
            "content": {
                "multipart/form-data": {"schema": form_schema},
                "application/octet-stream": {"schema": file_schema},
            },
        },
    }


def describe_localize_responses(limits: ApiLimits) -> dict[int | str, dict[str, Any]]:
    descriptions = {
        400: "The multipart body is malformed.",
        408: f"The upload stalled for {limits.upload_timeout} s, or is too slow.",
        413: f"The image exceeds {limits.max_megabytes} MB, {limits.max_megapixels} megapixels or "
        f"{limits.max_windows:,} windows.",
        422: "A parameter is invalid, or the image is missing or cannot be decoded.",
        503: f"{limits.max_requests} requests are in progress, or the server lacks memory or disk space.",
    }
    responses: dict[int | str, dict[str, Any]] = {
        status: {"model": Error, "description": description} for status, description in descriptions.items()
    }
    retry_header = {"description": "The seconds to wait.", "required": True, "schema": {"type": "integer"}}
    responses[503]["headers"] = {"Retry-After": retry_header}
    return responses
