#include "config/yaml.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/node/node.h>  // else clang-tidy takes the parser's forward declaration for our Node
#include <yaml-cpp/parser.h>

#include <boost/locale/utf.hpp>
#include <map>
#include <optional>
#include <sstream>
#include <utility>

#include "config/text.hpp"

namespace tarry::config {
namespace {

using Kind = Node::Kind;
using Lines = std::vector<std::string_view>;
constexpr auto npos = std::string_view::npos;

constexpr std::size_t kDeepest = 16;
constexpr std::size_t kMostKeys = 64;
constexpr std::size_t kMostWeight = 64 << 20;  // about the tree's bytes, with every alias copied out

std::string place(const std::string& file, std::size_t line_index, std::size_t column_index) {
  return file + ":" + std::to_string(line_index + 1) + ":" + std::to_string(column_index + 1);
}

// Word processors and web pages put in characters that look right, and make a name that matches nothing.
void check_characters(const Node& node, bool quoted) {
  namespace utf = boost::locale::utf;
  for (auto at = node.scalar.begin(); at != node.scalar.end();) {
    const bool first = at == node.scalar.begin();
    const utf::code_point code = utf::utf_traits<char>::decode(at, node.scalar.end());
    if (!utf::is_valid_codepoint(code)) node.fail("this is not UTF-8; save the file as UTF-8");
    if (quoted) continue;
    if (first && code >= U'\u2018' && code <= U'\u201E') node.fail("curly quotes are not quotes to YAML; write \"");
    if (code == U'\u00A0' || code == U'\u200B' || code == U'\u202F' || code == U'\u3000' || code == U'\uFEFF') {
      node.fail("this holds a no-break or invisible space; type it again");
    }
  }
}

// Messages repeat keys, so a key must not be a stray piece of a URL, which may hold a password.
void check_key(const Node& key, const Node& map) {
  const bool plain = key.kind == Kind::kText && !key.scalar.empty() && key.scalar.size() <= 64 &&
                     std::ranges::all_of(key.scalar, [](unsigned char c) {
                       return std::isalnum(c) != 0 || std::string_view("_-. <").find(static_cast<char>(c)) != npos;
                     });
  if (!plain) key.fail("expected a key, then a colon and a space");
  if (const Node* first = map.find(key.scalar)) {
    key.fail("the key " + key.scalar + " is repeated; it was first at " + first->key_where);
  }
  if (map.children.size() == kMostKeys) key.fail("more than " + std::to_string(kMostKeys) + " keys in one map");
}

void resolve_merge(Node& map) {
  const auto found = std::ranges::find(map.children, "<<", &Node::key);
  if (found == map.children.end()) return;
  const Node merge = std::move(*found);
  map.children.erase(found);
  for (const Node& source : merge.kind == Kind::kList ? merge.children : std::vector{merge}) {
    if (source.kind != Kind::kMap) source.fail("expected the alias of a map");
    for (const Node& child : source.children) {
      if (!map.find(child.key) && map.children.size() < kMostKeys) map.children.push_back(child);
    }
  }
}

class Builder : public YAML::EventHandler {
 public:
  Builder(const Lines& lines, std::string file) : lines_(lines), file_(std::move(file)) {}

  Node take() { return std::move(root_); }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    std::optional<Node> key;  // whose value comes next
  };

  void OnDocumentStart(const YAML::Mark& mark) override {
    // A last `---` with nothing after it is harmless. yaml-cpp finds endless empty documents at a stray comma.
    if (++documents_ > 2) make(Kind::kNothing, mark).fail("expected one YAML document");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Node node = make(Kind::kNothing, mark);
    // yaml-cpp places a missing value at whatever follows it.
    if (!open_.empty() && open_.back().key) node.where = open_.back().key->where;
    add(std::move(node), anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) make(Kind::kNothing, mark).fail("an alias cannot be inside what it names");
    charge(found->second, make(Kind::kNothing, mark), open_.size());
    add(found->second, YAML::NullAnchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Node node = make(Kind::kText, mark);
    node.scalar = value;
    if (tag != "?" && tag != "!" && tag != "tag:yaml.org,2002:str")
      node.fail("put quotes around text that starts with !");
    if (tag != "?" && leaves_quote_open(mark.line)) node.fail("this quote is not closed on its line");
    check_characters(node, tag != "?");
    charge(node, node, open_.size());
    add(std::move(node), anchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(make(Kind::kList, mark), anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(make(Kind::kMap, mark), anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

  Node make(Kind kind, const YAML::Mark& mark) const {
    return {.kind = kind, .where = place(file_, mark.line, mark.column)};
  }

  // yaml-cpp would take the rest of the file as the value. Each line is searched once.
  bool leaves_quote_open(std::size_t line) {
    if (line >= lines_.size() || std::exchange(searched_line_, line) == line) return false;
    return std::max(std::ranges::count(lines_[line], '"'), std::ranges::count(lines_[line], '\'')) == 1;
  }

  void charge(const Node& node, const Node& cause, std::size_t depth) {
    weight_ += sizeof(Node) + node.scalar.size();
    if (weight_ > kMostWeight) cause.fail("too many values, counting what aliases repeat");
    if (depth > kDeepest) cause.fail("nested more than " + std::to_string(kDeepest) + " deep");
    for (const Node& child : node.children) charge(child, cause, depth + 1);
  }

  void open(Node node, YAML::anchor_t anchor) {
    charge(node, node, open_.size());
    open_.push_back({std::move(node), anchor});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    if (done.node.kind == Kind::kMap) resolve_merge(done.node);
    add(std::move(done.node), done.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      if (node.kind == Kind::kNothing) return;
      if (root_.kind != Kind::kNothing) node.fail("a second YAML document starts here; remove the --- before it");
      root_ = std::move(node);
      return;
    }
    Open& parent = open_.back();
    if (parent.node.kind == Kind::kMap && !parent.key) {
      check_key(node, parent.node);
      parent.key = std::move(node);
      return;
    }
    if (parent.key) {
      node.key = parent.key->scalar;
      node.key_where = parent.key->where;
      parent.key.reset();
      if (node.kind == Kind::kList) {
        for (Node& item : node.children) item.key = node.key;
      }
    }
    parent.node.children.push_back(std::move(node));
  }

  const Lines& lines_;
  std::string file_;
  Node root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  std::size_t weight_ = 0;
  std::size_t searched_line_ = npos;
  int documents_ = 0;
};

// yaml-cpp reads some lines that are indented with a tab as if they were not indented, and refuses tabs on lines that
// hold no value, where YAML allows them.
std::string without_tab_indents(const Lines& lines, const std::string& file) {
  std::string text;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string_view content = trim(lines[i]);
    const std::size_t tab = lines[i].substr(0, lines[i].find_first_not_of(" \t-")).find('\t');
    if (tab != npos && !content.empty() && !content.starts_with('#')) {
      throw Error(place(file, i, tab) + ": a tab cannot indent YAML; use spaces");
    }
    text.append(i == 0 ? "" : "\n").append(tab == npos ? lines[i] : "");
  }
  return text;
}

// The usual causes of a syntax error. yaml-cpp's own complaint names none of them, and may point lines further on.
void blame_known_cause(const Lines& lines, const std::string& file) {
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].starts_with("```")) throw Error(place(file, i, 0) + ": this ``` is Markdown; remove the line");
    if (const std::size_t space = lines[i].find("\u00A0"); space < lines[i].find_first_of("#\"'")) {
      throw Error(place(file, i, space) + ": this is a no-break space; type a plain one");
    }
    for (const std::string name : {"routing_key:", "exchange_pattern:"}) {
      const std::size_t key = lines[i].find(name);
      if (key == npos || lines[i].find(" #") < key || lines[i].starts_with('#')) continue;
      const std::size_t value = lines[i].find_first_not_of(' ', key + name.size());
      if (value != npos && (lines[i][value] == '#' || lines[i][value] == '*')) {
        throw Error(place(file, i, value) + ": " + name + " put quotes around a pattern that starts with # or *");
      }
    }
  }
}

}  // namespace

Node parse_yaml(std::string text, const std::string& file_name) {
  // A carriage return alone ends a line too, but yaml-cpp would read all the file as one comment.
  if (text.find('\n') == npos) std::ranges::replace(text, '\r', '\n');
  const auto lines = split(text, '\n');
  Builder builder(lines, file_name);
  try {
    std::istringstream in(without_tab_indents(lines, file_name));
    YAML::Parser parser(in);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    blame_known_cause(lines, file_name);
    // After a colon, yaml-cpp quotes the file.
    throw Error(place(file_name, std::max(0, error.mark.line), std::max(0, error.mark.column)) +
                ": not valid YAML: " + error.msg.substr(0, error.msg.find(':')));
  }
  return builder.take();
}

}  // namespace tarry::config
