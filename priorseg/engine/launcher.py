"""tools/lazyconfig_train_net.py: the trainer behind Detectron2's own flags."""

from argparse import Namespace
from functools import partial

from detectron2.engine import default_argument_parser

from priorseg.config import apply_overrides, get_config
from priorseg.console import reporting_mistakes
from priorseg.engine.processes import launch
from priorseg.engine.run import evaluate, train
from priorseg.evaluation import format_scores


def main() -> None:
    args = default_argument_parser().parse_args()
    with reporting_mistakes():
        work = partial(_work, args)
        launch(work, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)


def _work(args: Namespace) -> None:
    with reporting_mistakes():
        cfg = get_config(args.config_file)
        apply_overrides(cfg, args.opts)
        if scores := evaluate(cfg) if args.eval_only else train(cfg, args.resume):
            print(format_scores(scores))
