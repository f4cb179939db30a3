"""The checker's judgement of one key."""

import unittest

from .check import order_problem, start_problem


class Order(unittest.TestCase):
    def passes(self, seen: list[int], may_replay: bool, is_copied: bool = False) -> bool:
        return order_problem(seen, 4, may_replay, is_copied) is None

    def test_only_at_least_once_may_replay_a_suffix(self) -> None:
        self.assertTrue(self.passes([0, 1, 2, 3], may_replay=False))
        self.assertTrue(self.passes([0, 1, 2, 1, 2, 3], may_replay=True))
        self.assertFalse(self.passes([0, 1, 2, 1, 2, 3], may_replay=False))
        self.assertFalse(self.passes([0, 1, 2, 3, 3], may_replay=False))

    def test_a_gap_a_swap_or_a_stale_end_never_passes(self) -> None:
        for seen in ([], [1, 2, 3], [0, 1, 3], [0, 1, 2], [0, 2, 1, 3], [0, 1, 2, 0, 3], [0, 1, 2, 3, 2]):
            self.assertFalse(self.passes(seen, may_replay=True), seen)

    def test_a_copy_may_begin_late_but_must_end_at_the_last_change(self) -> None:
        self.assertTrue(self.passes([2, 3], may_replay=False, is_copied=True))
        self.assertFalse(self.passes([1, 3], may_replay=False, is_copied=True))
        self.assertTrue(self.passes([1, 3], may_replay=True, is_copied=True))
        self.assertFalse(self.passes([3, 2], may_replay=True, is_copied=True))

    def test_exactly_once_needs_a_copied_row_once_and_before_any_change(self) -> None:
        self.assertFalse(self.passes([1, 2, 2, 3], may_replay=False, is_copied=True))
        self.assertIsNone(start_problem(["INSERT", "DELETE"], may_replay=False))
        self.assertIsNone(start_problem(["DELETE"], may_replay=True))
        for kinds in (["DELETE"], ["DELETE", "INSERT"], ["UPDATE"]):
            self.assertIsNotNone(start_problem(kinds, may_replay=False), kinds)
