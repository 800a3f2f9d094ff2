"""The manifest's entry `evidence`: measurements on held-out images that do not depend on the pseudo labels."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

_VERDICT_TEXTS = {
    "passed": "passed, on held-out images",
    "failed": "failed: the model has not learned to localize",
    "inconclusive": "inconclusive: there are too few held-out images",
}
_HEADINGS = {
    "image_auroc": "Image AUROC",
    "accuracy": "Accuracy",
    "negatives_boxed": "Negatives with a box",
    "positives_boxed": "Positives with a box",
    "class_removed": "Class removed with its region",
    "full_frame_boxes": "Boxes that fill the image",
}


class Estimate(BaseModel):
    """A percentage, with its 95% confidence interval."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    value: float
    low: float
    high: float
    count: int  # of images
    chance: float | None = None

    @classmethod
    def from_fractions(cls, value: float, low: float, high: float, count: int, chance: float | None) -> Estimate:
        value, low, high = (abs(round(100 * fraction, 1)) for fraction in (value, low, high))
        return cls(value=value, low=low, high=high, count=count, chance=chance and round(100 * chance, 1))

    def format_interval(self) -> str:
        chance = "" if self.chance is None else f", where chance is {self.chance:.0f}%"
        return f"{self.value:.1f}% ({self.low:.0f} to {self.high:.0f}, {self.count} images){chance}"


class Evidence(BaseModel):
    """A measurement is None if no image applies to it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    verdict: Literal["passed", "failed", "inconclusive"] = "inconclusive"
    problems: list[str] = []
    has_synthetic_positives: bool = False
    image_auroc: Estimate | None = None
    accuracy: Estimate | None = None
    negatives_boxed: Estimate | None = None
    positives_boxed: Estimate | None = None
    class_removed: Estimate | None = None
    full_frame_boxes: Estimate | None = None
    box_similarity: float | None = None  # the mean IoU between the first boxes of different images, in percent

    def format_verdict(self) -> str:
        caveat = "; all defects were synthetic, so real ones are untested" if self.has_synthetic_positives else ""
        return _VERDICT_TEXTS[self.verdict] + caveat

    def format_rows(self) -> dict[str, str]:
        rows = {heading: value.format_interval() for key, heading in _HEADINGS.items() if (value := getattr(self, key))}
        if self.box_similarity is not None:
            rows["Overlap of different images' boxes"] = f"{self.box_similarity:.1f}%"
        return rows
