"""Running a check on each process, and printing what it found."""

import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from detectron2.utils import comm

from psg_blip.utils.errors import PsgError

INDENT = " " * 21  # where a finding's text begins


class Finding(NamedTuple):
    """One line of the report. A warning or a failure also says what to do."""

    text: str
    status: Literal["ok", "warning", "FAILED", "skipped"] = "ok"


def show(name: str, finding: Finding) -> None:
    """Print a finding of the check with this name."""
    text = finding.text.strip().replace("\n", f"\n{INDENT}")
    print(f"{finding.status:<9}{name:<12}{text}", flush=True)


class Report:
    """The checks so far. Every process must make the same calls, and the main one prints.

    Attributes:
        failed: the names of the checks that failed, on any process.
    """

    def __init__(self) -> None:
        self.failed: list[str] = []
        self.num_warnings = 0

    def check(
        self,
        name: str,
        examine: Callable[[], Iterable[Finding]],
        advice: str,
        communicates: bool = False,
    ) -> bool:
        """Run a check, and print its findings. An error in it is a failure.

        Args:
            name: a word or two.
            examine: the check.
            advice: what the user can do if it raises an error.
            communicates: whether the processes wait for one another within it. Those others
                cannot learn of a failure, so one ends the checkup.

        Returns:
            Whether it passed on every process.
        """
        findings = []
        try:
            for finding in examine():
                findings.append(finding)  # one by one, so that they outlast an error
        except Exception as error:
            findings.append(Finding(f"{_describe(error)}\n{advice}", "FAILED"))
            if communicates and comm.get_world_size() > 1:
                show(name, findings[-1])
                raise PsgError(
                    f"the check of the {name} failed on process {comm.get_rank()}"
                ) from None
        self.add(name, findings)
        return name not in self.failed

    def add(self, name: str, findings: list[Finding]) -> None:
        """Print the findings. One that only some of the processes have is given their ranks."""
        ranks_by_finding = defaultdict(list)
        for rank, findings_of_rank in enumerate(comm.all_gather(findings)):
            for finding in findings_of_rank:
                ranks_by_finding[finding].append(str(rank))
        for finding, ranks in ranks_by_finding.items():
            if finding.status == "FAILED" and name not in self.failed:
                self.failed.append(name)
            self.num_warnings += finding.status == "warning"
            if len(ranks) < comm.get_world_size():
                finding = finding._replace(text=f"process {', '.join(ranks)}: {finding.text}")
            if comm.is_main_process():
                show(name, finding)


def _describe(error: Exception) -> str:
    """A user's mistake needs only its message. A bug report needs a fault's traceback."""
    if isinstance(error, PsgError | OSError):
        return str(error)
    return "".join(traceback.format_exception(error)).strip()
