"""tools/lazyconfig_train_net.py: the trainer behind Detectron2's own flags."""

from argparse import Namespace

from detectron2.engine import default_argument_parser, launch
from detectron2.utils import comm

from priorseg.config import apply_overrides, get_config
from priorseg.console import reporting_mistakes
from priorseg.engine.run import evaluate, train
from priorseg.evaluation import format_scores


def main() -> None:
    args = default_argument_parser().parse_args()
    launch(
        _work,
        args.num_gpus,
        num_machines=args.num_machines,
        machine_rank=args.machine_rank,
        dist_url=args.dist_url,
        args=(args,),
    )


def _work(args: Namespace) -> None:
    with reporting_mistakes(quiet=not comm.is_main_process()):
        cfg = get_config(args.config_file)
        apply_overrides(cfg, args.opts)
        scores = evaluate(cfg) if args.eval_only else train(cfg, args.resume)
        if scores:
            print(format_scores(scores))
