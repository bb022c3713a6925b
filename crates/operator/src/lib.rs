//! Candor's reconcile loop, with a pure planner for each kind.
