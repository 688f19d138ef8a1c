from tests.helpers.killing import kill_and_resume


def test_runs_killed_at_random_moments_resume_to_the_same_bits():
    found = kill_and_resume(["mlp", "--epochs", "4", "--validation", "0.1", "--augment"], runs=2)
    assert {name for name, _ in found} == {"SIGKILL", "SIGINT"}
