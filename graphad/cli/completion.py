"""`graphad completion`, and what the shell is offered for the value of each option."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem, get_completion_class

from graphad.backends import NAMES
from graphad.specs import descriptions

# By metavar, what the shell is to list by itself.
_PATHS = {"MODEL": "file", "FILE": "file", "FILE.py": "file", "DIR": "dir"}
# By command and parameter, or by parameter alone.
_WORDS: dict[str, Callable[[], Iterable[str]]] = {
    "example name": descriptions,
    "backend": lambda: NAMES,
}


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete commands.

    \b
    In ~/.bashrc:                   eval "$(graphad completion bash)"
    In ~/.zshrc, after compinit:    eval "$(graphad completion zsh)"
    In ~/.config/fish/config.fish:  graphad completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind is not None
    click.echo(kind(ctx.find_root().command, {}, "graphad", "_GRAPHAD_COMPLETE").source())


class _Suggested(click.types.StringParamType):
    """Any text passes, since the command can say best what is wrong with it."""

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        if param.metavar in _PATHS:
            return [CompletionItem(incomplete, type=_PATHS[param.metavar])]
        words = _WORDS.get(f"{ctx.command.name} {param.name}") or _WORDS.get(str(param.name), list)
        return [CompletionItem(word) for word in words() if word.startswith(incomplete)]


def suggest_values(command: click.Command) -> None:
    for param in command.params:
        if param.type is click.STRING:
            param.type = _Suggested()
