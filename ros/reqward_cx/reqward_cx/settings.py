"""The learning node's parameters. They include all those of the CLIPS-Executive's own node."""

ENTRYPOINT = "reqward.symbolic.env:SymbolicEnv"
# Options of maskable-ppo, under "model.".
OPTIONS = {
    "learning_rate": 3e-3, "gamma": 0.99, "gae_lambda": 0.95, "ent_coef": 0.01, "vf_coef": 0.5,
    "max_grad_norm": 0.5, "batch_size": 128, "n_steps": 128, "n_epochs": 10,
    "wait_for_all_robots": True, "n_time": 0.0, "deadzone": 0.0, "time_unit": 1.0,
}  # fmt: skip
LEARNER_DEFAULTS = {
    "autostart": True,
    "rl_mode": "TRAINING",
    "storage_dir": "~/.ros/reqward_cx",
    "model_name": "cx_rl_agent",
    "task": "",
    "env.entrypoint": ENTRYPOINT,
    "env.timeout": 300.0,
    "env.patience": 10.0,
    "training.retraining": False,
    "training.timesteps": 2000,
    "training.max_episodes": 0,
    "training.evaluate_every": 200,
    "training.evaluation_episodes": 1,
    "model.net": [32, 32],
    "model.seed": 0,
    "model.verbose": 1,
    "model.n_robots": 0,
    **{f"model.{key}": value for key, value in OPTIONS.items()},
}
