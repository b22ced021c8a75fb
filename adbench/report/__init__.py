"""From stored results to evidence (`sources`), to a Report (`build`), to text (`render`)."""
