"""The records that count for a study, kept so that one more trial costs the same at any length."""

from bisect import insort

from cinnpy.data import Record
from cinnpy.data.purpose import Purpose
from cinnpy.data.ranking import Results


class Ledger:
    """One task's records, its trials among them, and their ranking."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.trials: list[Record] = []
        self.tried: set[int] = set()  # The keys of the trials' candidates.
        self._known: set[int] = set()  # The keys of all the records' candidates.
        self._ranking: list[Record] | None = []  # None if it must be worked out again.

    def add(self, record: Record) -> None:
        key, is_trial = record.candidate.key, record.purpose == Purpose.TRIAL
        follows_trial = bool(self.records) and self.records[-1].purpose == Purpose.TRIAL
        # After a trial no final's verdict stands, so the ranking is in order of time. The next new
        # candidate then just takes its place. Anything else may reorder the whole.
        if self._ranking is None or not (is_trial and follows_trial) or key in self._known:
            self._ranking = None
        elif record.measurement.ok:
            insort(self._ranking, record, key=lambda each: each.measurement.seconds)
        self.records.append(record)
        self._known.add(key)
        if is_trial:
            self.trials.append(record)
            self.tried.add(key)

    @property
    def ranking(self) -> list[Record]:
        """Each working candidate's latest record, the best first."""
        if self._ranking is None:
            self._ranking = [self.records[row] for row in Results.of(self.records).ranking()]
        return self._ranking

    @property
    def ranking_of_trials(self) -> list[Record]:
        """The ranking without the candidates that no search chose, such as the manual schedule."""
        if len(self._known) == len(self.tried):
            return list(self.ranking)
        return [record for record in self.ranking if record.candidate.key in self.tried]
