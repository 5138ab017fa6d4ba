"""The evaluation report. `assessment.assess` works out its figures, and `page.write_report` saves them."""
