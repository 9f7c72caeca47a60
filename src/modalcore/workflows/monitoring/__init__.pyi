from .demo import MonitorDemoResult as MonitorDemoResult
from .demo import run_monitor_demo as run_monitor_demo
from .monitor import monitor_archive as monitor_archive
from .status import DataFault as DataFault
from .status import ModeStatus as ModeStatus
from .status import MonitorResult as MonitorResult
