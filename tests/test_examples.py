from matplotlib.image import imread

from examples import custom_model


def test_the_custom_model_beats_the_latest_reading_and_draws_its_plot(tmp_path):
    ours, naive = custom_model.main(steps=100, out=tmp_path / "forecast.png")
    assert ours < 0.95 * naive
    assert imread(tmp_path / "forecast.png").std() > 0
