// What jinja2 cannot be asked: limits, and the wording of errors. tests/python has the language.

#include <string>

#include "support/errors.h"
#include "text/jinja/error.h"
#include "text/jinja/template.h"

namespace octavo::jinja {
namespace {

constexpr Limits kSmall{.steps = 1'000'000, .memory_bytes = 16 << 20, .value_bytes = 2 << 20};

std::string render(const std::string& source) { return Template(source).render({}, kSmall); }

testing::AssertionResult fails(const std::string& source, std::string_view part) {
  return test::throws<TemplateError>([&] { render(source); }, part);
}

std::string repeated(std::string_view part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += part;
  return text;
}

// Runs `ns.x = next` many times, and then prints `result`.
std::string iterated(const char* first, const char* next, const char* result) {
  return std::string("{% set ns = namespace(x=") + first + ") %}{% for i in range(20000) %}{% set ns.x = " + next +
         " %}{% endfor %}{{ " + result + " }}";
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  EXPECT_TRUE(fails("a\r\n\r\n{{ user.name }}", "line 3: \"user\" is undefined"));
  EXPECT_TRUE(fails("\n{{ 'a' + none }}", "line 2: cannot add str and NoneType"));
  EXPECT_TRUE(fails("{{ 1 | wordwrap }}", "line 1: the filter \"wordwrap\" is not supported"));
  EXPECT_TRUE(fails("{% extends 'a' %}", "\"extends\""));
  EXPECT_TRUE(fails("\xFF", "not UTF-8"));
  EXPECT_TRUE(test::throws<RaisedError>([] { render("{{ raise_exception('why') }}"); }, "why"));
}

TEST(Jinja, DeepSourceIsRefused) {
  for (const char* open : {"(", "[", "{1:", "-", "not ", "f(", "1 if 1 else ", "a["}) {
    EXPECT_TRUE(
        fails("{{ " + repeated(open, 20'000) + repeated("}", open[0] == '{' ? 20'000 : 0) + " }}", "too deeply"));
  }
  for (const char* link : {".a", "|abs", "()", " if 1"}) {
    EXPECT_TRUE(fails("{{ a" + repeated(link, 20'000) + " }}", "too deeply")) << link;
  }
  EXPECT_TRUE(fails(repeated("{% if 1 %}", 20'000), "too deeply"));
  EXPECT_TRUE(fails("{% set " + repeated("(", 20'000) + " %}", "too deeply"));
  EXPECT_EQ(render("{{ 0" + repeated(" + 1", 20'000) + " }}"), "20000");
}

TEST(Jinja, RecursionIsBounded) {
  EXPECT_TRUE(fails("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"));
  EXPECT_TRUE(fails("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recursion"));
  for (const char* use : {"ns.x", "ns.x | tojson", "ns.x == ns.x", "ns.x < ns.x"}) {
    EXPECT_TRUE(fails(iterated("[]", "[ns.x]", use), "recursion")) << use;
  }
  EXPECT_EQ(render(iterated("1", "ns", "ns.x.x is defined")), "True");
}

TEST(Jinja, WorkIsBounded) {
  EXPECT_TRUE(fails("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "steps"));
  EXPECT_TRUE(fails(iterated("'a' * 1000000", "ns.x if 'b' not in ns.x", "1"), "steps"));
  EXPECT_TRUE(fails(iterated("1", "[ns.x, ns.x] if i < 90 else ns.x", "ns.x == ns.x"), "steps"));
  EXPECT_TRUE(fails("{{ 2 ** (2 ** 100) }}", "too large"));
  EXPECT_EQ(render("{{ '' * 2 ** 100 }}{{ 1 ** (2 ** 100) }}"), "1");
}

TEST(Jinja, SizesAreBounded) {
  EXPECT_TRUE(fails(iterated("'a'", "ns.x ~ ns.x", "1"), "a value or the output"));
  EXPECT_TRUE(fails("{{ [1] * 10 ** 12 }}", "a value or the output"));
  EXPECT_TRUE(fails("{% set a = 'a' * 9999 %}{{ a.replace('a', a) }}", "a value or the output"));
  EXPECT_TRUE(fails("{% set a = 'a' * 9999 %}{% for i in a %}{{ a }}{% endfor %}", "a value or the output"));
  EXPECT_TRUE(fails("{{ [[1]] | tojson(indent=10 ** 12) }}", "a value or the output"));
  EXPECT_TRUE(fails(iterated("1", "range(1000)", "1"), "of memory"));
}

// Copying at each turn would pass the limit on memory a hundred times over.
TEST(Jinja, AccumulatingIsLinear) {
  EXPECT_EQ(render(iterated("''", "ns.x + 'a message' ~ '.'", "ns.x | length")), "200000");
  EXPECT_EQ(render(iterated("[]", "ns.x + [i]", "ns.x | sum")), "199990000");
}

}  // namespace
}  // namespace octavo::jinja
