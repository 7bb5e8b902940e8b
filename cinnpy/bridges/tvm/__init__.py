"""TVM: the logs of Ansor, and the databases and the cost-model hook of MetaSchedule."""
