"""Training and evaluation runs: what tools/train_net.py and `psg-blip train` do.

`run` holds a run from start to end, and is the place to begin reading. It uses, in this order:

    arguments    the flags, and the plan that they and the config make
    cluster      how many processes there are, and who starts them
    device       the CPU or the GPUs
    launch       starts the processes, or joins those of torchrun or srun
    log          what goes to the terminal, and what to log.txt
    datasets     the records to train on and to score
    leakage      refuses to validate on what was trained on
    model        builds the model, and loads its weights
    trainer      the training loop, with `solver`, `memory`, `hooks` and `stopping`
    summary      the run's first screen
    output       the checkpoints in OUTPUT_DIR
    evaluation   scores the model, and `results` saves the scores

`doctor` checks a machine before a run. `default_trainer` is for users of detectron2's trainer.
"""
