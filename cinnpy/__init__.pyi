# The public names. Editors read them here, and so does __init__.py.

from cinnpy import plots as plots, tile_config as tile_config
from cinnpy.bridges.imported import Imported as Imported
from cinnpy.bridges.listing import list_datasets as list_datasets
from cinnpy.bridges.tables.importer import import_table as import_table
from cinnpy.bridges.tables.kernel_tuner import import_kernel_tuner as import_kernel_tuner
from cinnpy.bridges.torch.estimates import estimate_torch as estimate_torch
from cinnpy.bridges.triton.estimates import (
    estimate_tiles as estimate_tiles,
    triton_perf_model as triton_perf_model,
)
from cinnpy.bridges.tvm.ansor import import_ansor as import_ansor
from cinnpy.bridges.tvm.ansor_keys import register_ansor_key as register_ansor_key
from cinnpy.bridges.tvm.metaschedule.cost_model import tvm_cost_model as tvm_cost_model
from cinnpy.bridges.tvm.metaschedule.databases import import_metaschedule as import_metaschedule
from cinnpy.data import (
    Database as Database,
    Dataset as Dataset,
    Record as Record,
    load_dataset as load_dataset,
)
from cinnpy.errors import (
    CinnpyError as CinnpyError,
    InputError as InputError,
    NoKernelError as NoKernelError,
    ScheduleError as ScheduleError,
    SetupError as SetupError,
)
from cinnpy.evaluation import evaluate as evaluate, explain as explain, replay as replay
from cinnpy.evaluation.comparing import load_result as load_result
from cinnpy.evaluation.replay_result import Replay as Replay
from cinnpy.evaluation.result import Evaluation as Evaluation
from cinnpy.features import (
    LOOP_COLUMNS as LOOP_COLUMNS,
    describe_features as describe_features,
    extract_features as extract_features,
    extract_tensors as extract_tensors,
    loop_records as loop_records,
    loop_tensors as loop_tensors,
    register_features as register_features,
)
from cinnpy.features.nest import loop_nest as loop_nest
from cinnpy.graphs.graph import Graph as Graph, load_graph as load_graph
from cinnpy.graphs.known_networks import network as network
from cinnpy.graphs.network import Network as Network, load_network as load_network
from cinnpy.graphs.operators import register_operator as register_operator
from cinnpy.ir.nodes import Knob as Knob
from cinnpy.measure import (
    Kernel as Kernel,
    Measurement as Measurement,
    Measurer as Measurer,
    Timing as Timing,
    emulate as emulate,
    load_kernel as load_kernel,
    register_vendor as register_vendor,
)
from cinnpy.models import (
    AnalyticalModel as AnalyticalModel,
    CostModel as CostModel,
    FeatureModel as FeatureModel,
    RandomModel as RandomModel,
    XGBoostEstimator as XGBoostEstimator,
    load_model as load_model,
    register_estimator as register_estimator,
    register_model as register_model,
)
from cinnpy.neural.models import NetworkModel as NetworkModel
from cinnpy.report import write_report as write_report
from cinnpy.schedule import Schedule as Schedule
from cinnpy.search.evolution import Evolution as Evolution
from cinnpy.search.history import History as History
from cinnpy.search.registry import register_strategy as register_strategy
from cinnpy.search.settings import SearchSettings as SearchSettings
from cinnpy.search.strategies import Strategy as Strategy
from cinnpy.space import (
    Candidate as Candidate,
    Candidates as Candidates,
    Draft as Draft,
    EmptySpaceError as EmptySpaceError,
    KnobSpace as KnobSpace,
    SearchSpace as SearchSpace,
    Sketch as Sketch,
    knob_space as knob_space,
    register_rule as register_rule,
    search_space as search_space,
)
from cinnpy.targets import Target as Target, get_target as get_target
from cinnpy.tuning.campaign import collect as collect
from cinnpy.tuning.functions import tune_function as tune_function
from cinnpy.tuning.progress import Progress as Progress
from cinnpy.tuning.result import TuneResult as TuneResult
from cinnpy.tuning.tasks import Task as Task, tune as tune, tune_tasks as tune_tasks
from cinnpy.tuning.tuner import Tuner as Tuner
from cinnpy.workloads import (
    Workload as Workload,
    register_workload as register_workload,
    workload as workload,
)
from cinnpy.workloads.language import (
    Tensor as Tensor,
    absolute as absolute,
    argmax as argmax,
    cast as cast,
    compute as compute,
    cos as cos,
    define as define,
    erf as erf,
    exp as exp,
    floor as floor,
    log as log,
    maximum as maximum,
    minimum as minimum,
    placeholder as placeholder,
    reduce as reduce,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sin as sin,
    sqrt as sqrt,
    tanh as tanh,
    where as where,
)
from cinnpy.workloads.values import Size as Size

__version__: str
IMPORTED_AT: float
