from dataclasses import replace

import numpy as np
import pytest
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

from modalcore import report
from modalcore.condition import Alarm
from modalcore.database import BaselineSummary, MonitoringHistory
from modalcore.errors import InputError

TIMES = np.datetime64("2024-01-01", "s") + 3600 * np.arange(4)
HISTORY = MonitoringHistory(
    names=("a", "b", "c", "<i>d</i>"),
    times=TIMES,
    errors=("", "", "", "the file is empty"),
    temperature=np.array([5.0, np.nan, 7.0, np.nan]),
    track_ids=(7,),
    frequencies=np.array([[4.0], [4.1], [3.8], [np.nan]]),
    damping_ratios=np.full((4, 1), 0.01),
    shifts=np.array([[np.nan], [0.0], [-0.05], [np.nan]]),
    scores=np.array([[np.nan], [0.1], [-3.0], [np.nan]]),
    channels=("$deck^$",),
    channel_status=np.array([["ok"], ["dead"], ["ok"], [""]], object),
    alarms=(Alarm(1, 7, 4.0, -0.05, 0.01, TIMES[2], TIMES[2], None),),
    baselines=(BaselineSummary(TIMES[0], TIMES[1], TIMES[1], 1, (7,), (5.0, 6.0)),),
)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_trend_separates_records_of_alarm(ax):
    normal, alarm = report.plot_frequency_trend(HISTORY, 7, ax=ax).lines
    assert_array_equal(normal.get_ydata(), [4.0, 4.1])
    assert_array_equal(alarm.get_xdata(), TIMES[2:])
    assert len(ax.patches) == 2
    with pytest.raises(InputError, match=r"track_id must be one of \[7\]"):
        report.plot_frequency_trend(HISTORY, 0, ax=ax)


def test_temperature_plot_pairs_each_record(ax):
    _, alarm = report.plot_frequency_temperature(HISTORY, 7, ax=ax).lines
    assert alarm.get_xydata()[0].tolist() == [7.0, 3.8]


def test_score_plot_has_each_mode_and_both_limits(ax):
    scores, *limits = report.plot_alarm_scores(HISTORY, ax=ax).lines
    assert (scores.get_label(), scores.get_ydata().tolist()) == ("Mode 1, 4 Hz", [0.1, -3.0])
    assert [line.get_ydata()[0] for line in limits] == [-1, 1]


def test_sensor_plot_marks_each_fault_in_its_row(ax):
    report.plot_sensor_status(HISTORY, ax=ax)
    statuses = {line.get_color(): line.get_label() for line in ax.get_legend().legend_handles}
    faults = {statuses[line.get_color()]: line.get_xydata().tolist() for line in ax.lines}
    assert faults["dead"] == [[date2num(TIMES[1]), 0]]
    assert faults["absent"] == [[date2num(TIMES[1]), 1]]
    assert faults["not analysed"] == [[date2num(TIMES[3]), 2]]


def test_page_has_answer_faults_alarms_and_escaped_names():
    history = replace(
        HISTORY, baselines=(*HISTORY.baselines, BaselineSummary(TIMES[3], None, None, 0, (), None))
    )
    html = report.monitoring_report(history, "Alarm.", faults=["Silence."]).html()
    for text in ("Alarm. Data fault: Silence.", "-5.0%", "still learning", "&lt;i&gt;d"):
        assert text in html
    assert html.count("<img") == 3
