"""C, respelled so that a C++ compiler gives it C's meaning. Every line keeps its number."""

import re

from blasify.lift.frontends.cuda import outline, text, variable_arrays

# In C these take and give doubles, whatever their arguments are.
_DOUBLE = {
    1: """sqrt cbrt fabs exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh
        cosh tanh asinh acosh atanh floor ceil trunc rint nearbyint round erf erfc""",
    2: "pow atan2 hypot fmod fmin fmax copysign fdim",
    3: "fma",
}
_CXX_KEYWORDS = """new delete class this template typename namespace using private public protected
    virtual friend operator try catch throw explicit export mutable"""
_CXX = re.compile(
    r"::|\b(?:template\s*<|namespace\s+\w|class\s+\w|constexpr|nullptr|\w+_cast\s*<|operator\W+\("
    r"|auto\s+[&*]*\w+\s*=|extern\s*\"C|using\s+\w+\s*=)|\[[&=]\]"
    r"|\b(?:float|double|int|long|short|char|const|auto)\s*&|\bstruct\b[^;{}()]*\{[^{}]*\)[\w\s]*\{"
)
_AMBIGUOUS_ABS = (
    'BLASIFY_MARK("refuse of a float truncates in C and does not in C++; write fabs") '
    "int blasify_c_abs(double);\n"
)


def is_c(code: str, headers: list[str]) -> bool:
    """Whether pasted text shows no sign of C++."""
    heads = (
        one.tokens[: one.tokens.index("{")]
        for one in outline.declarations(code)
        if one.is_function and "{" in one.tokens
    )
    return not (
        _CXX.search(code)
        or any("." not in header for header in headers)
        or any("&" in head for head in heads)
    )


def respelled(code: str, has_tgmath: bool, is_certain: bool) -> tuple[str, str]:
    """The code, and the functions that it now calls. Unless it `is_certain` to be C and not C++,
    what the two read in quite different ways is refused."""
    words = set(text.TOKEN.findall(code))
    for keyword in words.intersection(_CXX_KEYWORDS.split()):
        code = re.sub(rf"\b{keyword}\b", f"{keyword}_", code)
    code = re.sub(r"\bsizeof\s*\(\s*'(?:\\.|[^'\\])+'\s*\)", "sizeof(int)", code)
    words -= {name for one in outline.declarations(code) if one.is_function for name in one.names}
    functions = {}
    for count, names in {} if has_tgmath else _DOUBLE.items():
        given = "xyz"[:count]
        declared = ", ".join(f"double {x}" for x in given)
        for name in sorted(words.intersection(names.split())):
            body = f"return {name}({', '.join(given)});"
            functions[name] = f"double blasify_c_{name}({declared}) {{ {body} }}"
    if "abs" in words:
        functions["abs"] = "int blasify_c_abs(int x) { return abs(x); }"
    for name in functions:
        call = rf"(?<![\w.])(?<!->){name}(?=\s*\()|(?<=\s){name}(?=[^\S\n]*$)"
        code = re.sub(call, f"blasify_c_{name}", code, flags=re.MULTILINE)
    declarations = "".join(f"BLASIFY_FUNCTION {function}\n" for function in functions.values())
    if "abs" in functions and not is_certain:
        declarations += f"#ifdef BLASIFY_MARK\n{_AMBIGUOUS_ABS}#endif\n"
    return variable_arrays.respelled(code), declarations
