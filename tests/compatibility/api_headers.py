"""What a public header declares, as a snapshot's entries. It reads our own plain declarations, not all of C++."""

import re

# With spaces around it, as clang-format leaves it, a < is an operator and not a bracket.
TOKEN = re.compile(
    r'(?<= )<[<=]?\s|operator(?:\(\)|\[\]|[^\s\w(]+)|"[^"]*"|\d[\d.]*(?:e-?\d+)?\w*|\w+|::|\.\.\.|&&|\|\||[!=]=|\S'
)
COMMENT = re.compile(r"//.*?$|/\*.*?\*/|^#.*?$", re.DOTALL | re.MULTILINE)
IGNORED = {"RANVIER_API", "inline"}
CLOSING = {"(": ")", "{": "}", "[": "]", "<": ">"}
BUILT_IN = {"bool", "char", "double", "float", "int", "long", "short", "void", "auto"}


class Group(list):
    """The tokens and groups between a pair of brackets."""

    def __init__(self, opening, parts):
        super().__init__(parts)
        self.opening = opening


def is_group(part, opening):
    return isinstance(part, Group) and part.opening == opening


def is_word(part):
    return isinstance(part, str) and part.isidentifier()


def grouped(tokens, closing=None):
    parts = []
    for token in tokens:
        if token == closing:
            break
        parts.append(Group(token, grouped(tokens, CLOSING[token])) if token in CLOSING else token)
    return parts


def text_of(parts):
    words = [
        f"{part.opening}{text_of(part)}{CLOSING[part.opening]}" if isinstance(part, Group) else part for part in parts
    ]
    return re.sub(r" (?=[,*&(<{]|::|\.\.\.)|(?<=::) |(?<=[-!~]) ", "", " ".join(words)).replace("={", "= {")


def split(parts, separator):
    pieces = [[]]
    for part in parts:
        pieces.append([]) if part == separator else pieces[-1].append(part)
    return [piece for piece in pieces if piece]


def parameter_list(statement):
    """Its place, if the statement is a function's."""
    for place, part in enumerate(statement):
        if part in ("=", "using", "typedef"):
            return None
        if is_group(part, "(") and statement[place - 1] != "requires":
            return place
    return None


def statements(parts):
    """Each ends at a semicolon, a label, or the body of a function or a namespace. A function's is left off."""
    statement = []
    for part in parts:
        if part == ";" or (part == ":" and statement in (["public"], ["protected"], ["private"])):
            yield statement
            statement = []
        elif is_group(part, "{") and statement[:1] in (["namespace"], ["extern"]):
            yield [*statement, part]
            statement = []
        elif is_group(part, "{") and parameter_list(statement) is not None:
            if ":" in statement and is_word(statement[-1]):
                statement.append(part)  # A member's initialiser.
                continue
            yield statement[: statement.index(":")] if ":" in statement else statement
            statement = []
        else:
            statement.append(part)


def unnamed(parameter):
    declaration, *default = split(parameter, "=")
    *kind, name = declaration
    if kind and is_word(name) and name not in BUILT_IN and kind[-1] != "::" and kind != ["const"]:
        declaration = kind
    return " = ".join(map(text_of, [declaration, *default]))


class Declarations:
    def __init__(self, source):
        self.entries = {}
        # Those of its functions and types, without their members'.
        self.names = set()
        source = COMMENT.sub("", source)
        self.read_scope("", grouped(token for token in TOKEN.findall(source) if token not in IGNORED))

    def add(self, kind, scope, name, items, rest=""):
        key = f"{kind} {scope}{name}{rest}"
        assert self.entries.setdefault(key, items) == items, f"{key} is declared in two ways"
        if not any(part[:1].isupper() for part in scope.split("::")):
            self.names.add(name)

    def read_scope(self, scope, parts, access="public"):
        """Returns the data members."""
        members = []
        for statement in filter(None, statements(parts)):
            first, last = statement[0], statement[-1]
            if first in ("public", "protected", "private"):
                access = first
            elif first == "extern" and is_group(last, "{"):
                self.read_scope(scope, last)
            elif first == "namespace":
                self.read_scope(f"{scope}{text_of(statement[1:-1])}::", last)
            elif access == "private" or ("detail::" in scope and first != "extern"):
                continue
            elif first == "enum":
                self.read_enum(scope, statement)
            elif first in ("struct", "class"):
                if is_group(last, "{"):
                    self.read_class(scope, statement)
            elif (place := parameter_list(statement)) is not None:
                self.read_function(scope, statement, place, access)
            elif first == "typedef":
                self.read_typedef(statement)
            elif {"using", "constexpr", "concept"} & set(filter(is_word, statement)):
                head = split(statement, "=")[0]
                is_computed = any(is_group(part, "{") for part in statement)
                self.add("name", scope, head[-1], [text_of(head if is_computed else statement)])
            else:
                members.append(text_of(statement))
        return members

    def read_enum(self, scope, statement):
        value, enumerators = -1, {}
        for name, *given in split(statement[-1], ","):
            value = int(text_of(given[1:]), 0) if given else value + 1
            enumerators[name] = value
        if len(statement) > 2:
            self.add("enum", scope, statement[2], [f"{name} = {value}" for name, value in enumerators.items()])
            return
        for name, value in enumerators.items():
            self.add("constant", scope, name, [str(value)])

    def read_class(self, scope, statement):
        keyword, name, *bases, body = statement
        members = self.read_scope(f"{scope}{name}::", body, "public" if keyword == "struct" else "private")
        grows = keyword == "struct" and ("op_name" in body or name.endswith(("Options", "Masks")))
        self.add("growing-struct" if grows else keyword, scope, name, members)
        if bases:
            self.add("bases", scope, name, [text_of(bases[1:])])

    def read_function(self, scope, statement, place, access):
        start = place - 1
        if "operator" in statement:
            start = statement.index("operator")
        elif statement[start - 1] == "~":
            start -= 1
        parameters = list(map(unnamed, split(statement[place], ",")))
        required = [parameter for parameter in parameters if " = " not in parameter]
        qualifiers = text_of(statement[place + 1 :]).removesuffix("= default").strip()
        head = text_of([access] * (access != "public") + statement[:start]) or "-"
        rest = f"({', '.join(required)}) {qualifiers}".strip()
        self.add("function", scope, text_of(statement[start:place]), [head, *parameters[len(required) :]], rest)

    def read_typedef(self, statement):
        if is_group(statement[-1], "("):
            *result, pointer, parameters = statement[1:]
            self.add("callback", "", pointer[-1], [text_of(result), *map(unnamed, split(parameters, ","))])
        else:
            self.add("typedef", "", statement[-1], [text_of(statement[1:-1]).replace(" ;", ",")])
