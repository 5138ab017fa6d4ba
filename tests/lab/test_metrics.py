import numpy as np
import pytest
from sklearn import metrics as peer

from ensemble.lab.metrics import calibration_error, measure
from tests.opinions import simulate


def test_figures_match_scikit_learn_and_leave_out_abstentions():
    scores, labels = simulate(500, noise=(3,), share=0.3)
    scores = scores[:, 0].round(1)
    ours = measure(np.append(scores, np.nan), np.append(labels, True))
    flagged = scores >= 0.5
    assert ours.rows == 500
    assert ours.precision == pytest.approx(peer.precision_score(labels, flagged))
    assert ours.recall == pytest.approx(peer.recall_score(labels, flagged))
    assert ours.f1 == pytest.approx(peer.f1_score(labels, flagged))
    assert ours.macro_f1 == pytest.approx(peer.f1_score(labels, flagged, average="macro"))
    assert ours.mcc == pytest.approx(peer.matthews_corrcoef(labels, flagged))
    assert ours.roc_auc == pytest.approx(peer.roc_auc_score(labels, scores))


def test_detection_never_splits_a_tie():
    scores = np.array([0.1] * 98 + [0.6, 0.8] + [0.6, 0.7, 0.8, 0.9])
    found = measure(scores, np.arange(104) >= 100)
    assert (found.detection_at_1_percent, found.detection_at_0_1_percent) == (0.75, 0.25)


def test_calibration_error_by_hand():
    assert calibration_error(np.array([0.1, 0.1, 1, 1]), np.array([0, 1, 1, 1], bool)) == pytest.approx(0.2)


def test_one_class_or_no_rows_give_no_figure_instead_of_a_wrong_one():
    clean = measure(np.array([0.1, 0.9]), np.zeros(2, bool))
    assert (clean.false_positive_rate, clean.recall, clean.f1, clean.roc_auc) == (0.5, None, None, None)
    assert measure(np.array([np.nan]), np.ones(1, bool)).precision is None
