"""kuntur completion

The scripts hold every name, so that pressing Tab starts no Python.
"""

import shlex
from collections.abc import Iterator, Sequence

import click

from ..options import CondorCommand
from ..reference import Reference, describe_all

_BASH = """\
_kuntur() {{
  local name=${{1##*/}} options=
  if [[ $name == kuntur ]] && ((COMP_CWORD == 1)); then
    COMPREPLY=($(compgen -W '{names}' -- "$2"))
    return
  fi
  [[ $name == kuntur ]] && name=${{COMP_WORDS[1]}}
  case ${{name#condor_}} in
{cases}
  esac
  COMPREPLY=()
  [[ $2 != -* ]] || COMPREPLY=($(compgen -W "$options" -- "$2"))
}}
complete -o default -F _kuntur {programs}"""

_ZSH = """\
_kuntur() {{
  local name=${{words[1]:t}}
  local -a choices
  if [[ $name == kuntur ]] && ((CURRENT == 2)); then
    choices=({names})
    _describe command choices
    return
  fi
  [[ $name == kuntur ]] && name=${{words[2]}}
  case ${{name#condor_}} in
{cases}
  esac
  if [[ ${{words[CURRENT]}} == -* ]]; then _describe option choices; else _files; fi
}}
(($+functions[compdef])) || {{ autoload -Uz compinit && compinit; }}
compdef _kuntur {programs}"""


@click.command(cls=CondorCommand)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print a script that completes commands and options in a shell.

    \b
    bash:  eval "$(kuntur completion bash)"    in ~/.bashrc
    zsh:   eval "$(kuntur completion zsh)"     in ~/.zshrc
    fish:  kuntur completion fish | source     in ~/.config/fish/config.fish
    """
    print({"bash": _bash, "zsh": _zsh, "fish": _fish}[shell](describe_all()))


def _bash(commands: Sequence[Reference]) -> str:
    cases = (
        f"    {each.name}) options='{' '.join(name for name, _ in _options(each))}' ;;"
        for each in commands
    )
    names = " ".join(each.name for each in commands)
    return _BASH.format(names=names, cases="\n".join(cases), programs=_programs(commands))


def _zsh(commands: Sequence[Reference]) -> str:
    cases = (
        f"    {each.name}) choices=({shlex.join(map(':'.join, _options(each)))}) ;;"
        for each in commands
    )
    names = shlex.join(f"{each.name}:{each.summary}" for each in commands)
    return _ZSH.format(names=names, cases="\n".join(cases), programs=_programs(commands))


def _fish(commands: Sequence[Reference]) -> str:
    lines = []
    for each in commands:
        about = shlex.quote(each.summary)
        lines.append(f"complete -c kuntur -f -n __fish_use_subcommand -a {each.name} -d {about}")
        places = [f"-c kuntur -n '__fish_seen_subcommand_from {each.name}'"]
        if " " not in each.program:
            places.append(f"-c {each.program}")
        for name, help in _options(each):
            switch = f"{'-l' if name.startswith('--') else '-o'} {name.lstrip('-')}"
            lines += [f"complete {place} {switch} -d {shlex.quote(help)}" for place in places]
    return "\n".join(lines)


def _options(command: Reference) -> Iterator[tuple[str, str]]:
    """Each name, with the first sentence of its help."""
    for entry in command.options:
        for name in entry.names:
            yield name, entry.help.partition(". ")[0].removesuffix(".")


def _programs(commands: Sequence[Reference]) -> str:
    return " ".join(["kuntur", *(each.program for each in commands if " " not in each.program)])
