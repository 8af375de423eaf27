"""What a search found, and how sure it is."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from detpost.detector import Detector
from detpost.inspection.agreement import Agreement
from detpost.inspection.guesses import normalisation_name

type Certainty = Literal["stated", "sure", "likely", "assumed", "unsure"]
_BY_DOUBT: tuple[Certainty, ...] = ("sure", "likely", "unsure")
_HARMLESS_TIES = ("input size", "resize")


@dataclasses.dataclass(frozen=True)
class Finding:
    """The answer to one question, such as "channel order".

    Attributes:
        certainty: "stated" by the card or the file; "sure" or "likely" from the evidence; "assumed", which is the
            family's usual setting where the photos cannot tell; or "unsure".
        reason: the evidence, in words.
    """

    question: str
    answer: str
    certainty: Certainty
    reason: str


@dataclasses.dataclass(frozen=True)
class Guess:
    """One way to feed and decode the model, and how it did.

    Attributes:
        share: its agreement over the chosen guess's, on the photos that both have seen.
    """

    detector: Detector = dataclasses.field(repr=False)
    agreement: Agreement = dataclasses.field(repr=False)
    share: float

    def __str__(self) -> str:
        preprocess = self.detector.preprocess
        values = f"{preprocess.channels.upper()}, {normalisation_name(preprocess)}"
        return f"{layout_name(self.detector)}, {preprocess.resize} {size_name(self.detector)}, {values}"

    def to_dict(self) -> dict[str, Any]:
        """The guess as plain data."""
        return {
            "guess": str(self),
            "agreement": round(self.share, 3),
            "consistency": round(self.agreement.consistency, 3),
            "objects": self.agreement.objects,
            "photos": len(self.agreement.comparisons),
        }


@dataclasses.dataclass(frozen=True)
class Search:
    """The result of a search.

    Attributes:
        findings: one for each question.
        guesses: the chosen one, and then the others from the best down.
        photos: how many photos there were to try them on.
    """

    findings: Sequence[Finding]
    guesses: Sequence[Guess]
    photos: int

    @property
    def certainty(self) -> Certainty:
        """That of the most doubtful finding. An assumption counts as likely, and not at all where both work."""
        levels: list[Certainty] = []
        for finding in self.findings:
            if finding.certainty == "assumed" and finding.question not in _HARMLESS_TIES:
                levels.append("likely")
            elif finding.certainty in _BY_DOUBT:
                levels.append(finding.certainty)
        return max(levels, key=_BY_DOUBT.index, default="stated")

    def to_dict(self) -> dict[str, Any]:
        """The search as plain data."""
        return {
            "photos": self.photos,
            "certainty": self.certainty,
            "findings": [dataclasses.asdict(finding) for finding in self.findings],
            "guesses": [guess.to_dict() for guess in self.guesses],
        }


def layout_name(detector: Detector) -> str:
    """The family, and the variant if it is one."""
    return f"{detector.family} ({detector.variant})" if detector.variant else detector.family


def size_name(detector: Detector) -> str:
    """The input's width and height."""
    height, width = detector.preprocess.size
    return f"{width}x{height}"
