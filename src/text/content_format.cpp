#include "text/content_format.h"

#include <map>
#include <set>

namespace octavo {
namespace {

using jinja::Node;
using jinja::Syntax;

class ContentSearch {
 public:
  bool run(const Node& root) {
    // A macro's body comes before the calls that tell what its parameters hold.
    for (size_t known = 0; known != facts();) {
      known = facts();
      visit(root);
    }
    return found_;
  }

 private:
  using Names = std::set<std::string_view>;

  size_t facts() const { return conversations_.size() + messages_.size() + contents_.size() + macros_.size(); }

  // Looks through filters and slices, which leave a list a list of the same things.
  static const Node& origin(const Node& node) {
    const Node* inner = &node;
    while (inner->syntax == Syntax::kFilter || inner->syntax == Syntax::kSlice) inner = inner->children[0];
    return *inner;
  }

  static bool is_one_of(const Names& names, const Node& node) {
    return origin(node).syntax == Syntax::kVariable && names.contains(origin(node).name);
  }

  bool is_content(const Node& value) const {
    const Node& node = origin(value);
    const bool by_attribute = node.syntax == Syntax::kAttribute && node.name == "content";
    const bool by_key =
        node.syntax == Syntax::kItem && node[1].syntax == Syntax::kConstant && node[1].name == "content";
    return by_attribute || by_key ? is_one_of(messages_, node[0]) : is_one_of(contents_, node);
  }

  void bind(std::string_view name, const Node& value) {
    if (is_one_of(conversations_, value)) conversations_.insert(name);
    if (is_one_of(messages_, value)) messages_.insert(name);
    if (is_content(value)) contents_.insert(name);
  }

  void bind_arguments(const Node& call, const Node& macro) {
    for (size_t i = 1; i < call.children.size(); ++i) {
      if (call[i].syntax == Syntax::kNamed) {
        bind(call[i].name, call[i][0]);
      } else if (i < macro.children.size()) {
        bind(macro[i].name, call[i]);
      }
    }
  }

  void visit(const Node& node) {
    if (node.syntax == Syntax::kMacro) macros_.emplace(node.name, &node);
    if (node.syntax == Syntax::kSet && node[0].syntax == Syntax::kVariable) bind(node[0].name, node[1]);
    if (node.syntax == Syntax::kCall && node[0].syntax == Syntax::kVariable) {
      if (const auto macro = macros_.find(node[0].name); macro != macros_.end()) bind_arguments(node, *macro->second);
    }
    if (node.syntax == Syntax::kFor) {
      if (is_one_of(conversations_, node[1])) messages_.insert(node[0].name);
      found_ = found_ || is_content(node[1]);
    }
    for (const Node* child : node.children) {
      if (child != nullptr) visit(*child);
    }
  }

  Names conversations_{"messages"};
  Names messages_;
  Names contents_;
  std::map<std::string_view, const Node*> macros_;
  bool found_ = false;
};

}  // namespace

bool loops_over_content(const jinja::Node& root) { return ContentSearch().run(root); }

}  // namespace octavo
