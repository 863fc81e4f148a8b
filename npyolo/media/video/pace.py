"""Telling a live source from a recording by how its frames arrive."""

JITTER = 0.1  # Seconds by which a live frame may beat all those before it.
DRIFT = 0.05  # The share by which a camera's clock may run fast.
PROOF = 1.0  # Seconds for which a source must keep to its clock, at least, to count as live.
RECOVERY = 7  # And the seconds that a recording gets to win back each one that the network has cost it.
WAITS = 5  # How often we must have waited for it meanwhile: one stall proves nothing.


class Pace:
    """Follows a source's lead: how far its own clock is ahead of ours.

    A recording keeps gaining. A camera may start with a burst, but then its lead stays as it is.
    `excused` is the seconds that arrived while the source was being opened, and so only seem to come at once.
    `head_start` is a lead that the source has by design, as a live playlist has its last few segments.
    """

    def __init__(self, excused: float, head_start: float = 0) -> None:
        self._excused, self._best = max(excused, head_start), head_start
        self._played = self._lead = 0.0
        self._last: tuple[float, float] | None = None  # The stamp and the arrival of the packet before.
        self._steady, self._dip, self._waits = 0.0, 0.0, 0  # Since the lead last grew.
        self.was_early = self.was_live = False

    def is_early(self, stamp: float, arrival: float) -> bool | None:
        """Whether this packet, and those still undecided before it, came ahead of their clock. None: undecided."""
        (last_stamp, last_arrival), self._last = self._last or (stamp, arrival), (stamp, arrival)
        step, waited = min(max(stamp - last_stamp, -1), 1), arrival - last_arrival  # A clock may be set.
        self._played += step
        self._lead += step - waited * (1 + DRIFT)
        self._steady += waited
        self._waits += waited > abs(step) / 2 > 0
        if self._lead > self._best + JITTER:
            self._best, self._steady, self._dip, self._waits = self._lead, 0.0, 0.0, 0
            if self._played > self._excused:
                self.was_early = True
                return True
        self._dip = max(self._dip, self._best - max(self._lead, self._excused))
        if self._waits >= WAITS and self._steady > PROOF + RECOVERY * self._dip:
            self.was_live = True
            return False
        return None
