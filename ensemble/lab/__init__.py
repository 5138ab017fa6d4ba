"""Training, calibration and evaluation. Nothing on the scan path imports this package."""
