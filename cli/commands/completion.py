"""kuntur completion: prints a script with which a shell completes commands and options.

The scripts hold every name, so that pressing Tab starts no Python.
"""

import shlex
from collections.abc import Iterator, Sequence

import click

from ..options import CondorCommand
from ..reference import CommandReference, describe_all

_BASH = """\
_kuntur() {{
  local name=${{1##*/}} options= next= word
  if [[ $name == kuntur ]] && ((COMP_CWORD == 1)); then
    COMPREPLY=($(compgen -W '{names}' -- "$2"))
    return
  fi
  [[ $name == kuntur ]] && name=${{COMP_WORDS[1]}}
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$name $word" in {nested}) name="$name $word" ;; esac
  done
  case ${{name#condor_}} in
{cases}
  esac
  [[ $2 != -* ]] || next=$options
  COMPREPLY=($(compgen -W "$next" -- "$2"))
}}
complete -o default -F _kuntur {programs}"""

_ZSH = """\
_kuntur() {{
  local name=${{words[1]:t}} word
  local -a choices next
  if [[ $name == kuntur ]] && ((CURRENT == 2)); then
    choices=({names})
    _describe command choices
    return
  fi
  [[ $name == kuntur ]] && name=${{words[2]}}
  for word in "${{(@)words[2,CURRENT-1]}}"; do
    case "$name $word" in {nested}) name="$name $word" ;; esac
  done
  case ${{name#condor_}} in
{cases}
  esac
  if [[ ${{words[CURRENT]}} == -* ]]; then _describe option choices
  elif (($#next)); then _describe command next
  else _files; fi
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


def _bash(commands: Sequence[CommandReference]) -> str:
    cases = (
        f"    {shlex.quote(each.name)}) options='{' '.join(name for name, _ in _options(each))}' "
        f"next='{' '.join(word for word, _ in _next_words(each))}' ;;"
        for each in _at_every_depth(commands)
    )
    names = " ".join(each.name for each in commands)
    return _BASH.format(
        names=names, cases="\n".join(cases), nested=_nested(commands), programs=_programs(commands)
    )


def _zsh(commands: Sequence[CommandReference]) -> str:
    cases = (
        f"    {shlex.quote(each.name)}) choices=({shlex.join(map(':'.join, _options(each)))}) "
        f"next=({shlex.join(map(':'.join, _next_words(each)))}) ;;"
        for each in _at_every_depth(commands)
    )
    names = shlex.join(f"{each.name}:{each.summary}" for each in commands)
    return _ZSH.format(
        names=names, cases="\n".join(cases), nested=_nested(commands), programs=_programs(commands)
    )


def _fish(commands: Sequence[CommandReference]) -> str:
    lines = []
    for each in commands:
        about = shlex.quote(each.summary)
        lines.append(f"complete -c kuntur -f -n __fish_use_subcommand -a {each.name} -d {about}")
    for each in _at_every_depth(commands):
        choices = [(f"-f -a {word}", about) for word, about in _next_words(each)]
        for name, help in _options(each):
            choices.append((f"{'-l' if name.startswith('--') else '-o'} {name.lstrip('-')}", help))
        for typed in dict.fromkeys([f"kuntur {each.name}", each.program]):
            program, *words = typed.split()
            tests = [f"__fish_seen_subcommand_from {word}" for word in words]
            if later := " ".join(word for word, _ in _next_words(each)):
                tests.append(f"not __fish_seen_subcommand_from {later}")
            place = f"-c {program}" + (f" -n '{'; and '.join(tests)}'" if tests else "")
            lines += [f"complete {place} {what} -d {shlex.quote(about)}" for what, about in choices]
    return "\n".join(lines)


def _at_every_depth(commands: Sequence[CommandReference]) -> list[CommandReference]:
    return [each for command in commands for each in command.with_descendants()]


def _nested(commands: Sequence[CommandReference]) -> str:
    """A shell pattern for the names that have several words, such as `htcondor job out`."""
    return "|".join(f"'{each.name}'" for each in _at_every_depth(commands) if " " in each.name)


def _next_words(command: CommandReference) -> list[tuple[str, str]]:
    return [(each.name.split()[-1], each.summary) for each in command.subcommands]


def _options(command: CommandReference) -> Iterator[tuple[str, str]]:
    """Each name, with the first sentence of its help."""
    for entry in command.options:
        for name in entry.names:
            yield name, entry.help.partition(". ")[0].removesuffix(".")


def _programs(commands: Sequence[CommandReference]) -> str:
    return " ".join(["kuntur", *(each.program for each in commands if " " not in each.program)])
