"""Translates MetaSchedule's workloads and traces into our workloads and candidates, without TVM.

In reading order: `graph` and `tir` read a workload; `traces`, `nest` and `replay` a trace; and
`translator` joins them. `databases` imports stored records, and `cost_model` serves a live search.
"""
