# wandb sweep recipes/launch/sweep.yaml    # after putting your recipe's name in `command`
# wandb agent ENTITY/PROJECT/SWEEP_ID
#
# A trial trains and reports its validation accuracy. It never looks at the test sites, so they stay fit to judge the
# winner: evaluate that one trial's folder, once.
method: bayes
metric: {name: validation/accuracy, goal: maximize}
run_cap: 20
parameters:
  train.lr: {distribution: log_uniform_values, min: 0.00005, max: 0.002}
  train.epochs: {values: [3, 6, 10]}
  model.lora_rank: {values: [4, 8, 16]}
command: [fieldtune, trial, recipe.yaml, "${args_no_hyphens}"]
