"""samebits verify."""

from pathlib import Path
from typing import Annotated

import typer

from samebits.cli import reports
from samebits.cli.golden import verify_machine
from samebits.cli.output import JsonFlag, fail, print_json
from samebits.cli.script import ModuleFlag, Script, Words
from samebits.cli.trial import read, scratch, trial


def verify(
    receipt: Annotated[
        str | None, typer.Argument(metavar="RECEIPT", help="What to repeat.", show_default=False)
    ] = None,
    words: Words = None,
    is_module: ModuleFlag = False,
    as_json: JsonFlag = False,
    device: Annotated[
        str | None,
        typer.Option(help="Without a receipt: the one device to check.", show_default=False),
    ] = None,
) -> None:
    """Check this machine against the golden fingerprints, or a script against a receipt."""
    if receipt is None:
        if is_module:
            fail("name a receipt, and the module to verify it with")
        verify_machine(device, as_json)
    if device is not None:
        fail("--device is for checking this machine: a script chooses its own devices")
    while words and words[0] in ("-m", "--json"):  # still ours: the script has not been named yet
        option, *words = words
        is_module, as_json = is_module or option == "-m", as_json or option == "--json"
    with scratch() as folder:
        expected = read(Path(receipt))
        script = Script.named(words, is_module)
        mode = (
            expected.header["mode"] if expected.header["mode"] in ("stock", "warn") else "samebits"
        )
        outcome = trial(
            script,
            mode,
            folder / "this run",
            f"Verifying {script.name}",
            output="stderr" if as_json else "shown",
            expected=expected.path,
        )
        assert outcome.receipt
        report = reports.compare(expected, outcome.receipt, names=(receipt, "this run"))
    theirs, ours = report["runs"]
    is_crash = outcome.status and not outcome.has_departed
    if is_crash and report["difference"]["cause"] == "incomplete" and expected.is_complete:
        outcome.fail("nothing is verified: the script")
    if as_json:
        print_json(report)
    else:
        # This run's own ending and exemptions are news only if the receipt has not told them.
        known = [(use["kind"], use["op"], use["at"]) for use in theirs["exemptions"]]
        uses = [u for u in ours["exemptions"] if (u["kind"], u["op"], u["at"]) not in known]
        news = ours | {"exemptions": uses, "mode": "", "complete": not is_crash}
        reports.show(report, [theirs, news])
    if reports.cause(report) in ("empty", "contract"):  # neither right nor shown to be wrong
        raise typer.Exit(2)
    raise typer.Exit(0 if report["agree"] else 1)
