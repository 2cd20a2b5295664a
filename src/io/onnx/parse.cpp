// The messages of onnx.proto, by the numbers of their fields. Those that say nothing about inference are skipped.
#include <algorithm>
#include <bit>

#include "base/format.hpp"
#include "base/text.hpp"
#include "io/onnx/fields.hpp"
#include "io/onnx/model.hpp"

namespace ranvier::detail::onnx {
namespace {

std::string domain_from(std::string name) { return name == "ai.onnx" ? "" : std::move(name); }

std::string qualified(const std::string& domain, const std::string& op, const std::string& overload) {
  return formatted("{}{}{}{}{}", domain, domain.empty() ? "" : ".", op, overload.empty() ? "" : ":", overload);
}

void parse_shape(Fields shape, ValueInfo& info) {
  info.port.any_rank = false;
  while (shape.next()) {
    if (shape.tag() != 1) continue;
    if (info.port.shape.size() == max_rank) {
      info.lacking = formatted("more than {} axes", max_rank);
      return;
    }
    Index size = open_dim;
    std::string name;
    for (Fields axis = shape.message(); axis.next();) {
      if (axis.tag() == 1) size = std::max(axis.integer(), open_dim);
      if (axis.tag() == 2) name = axis.text();
    }
    info.port.shape.push_back(size);
    info.port.size_names.push_back(std::move(name));
  }
}

void parse_type(Fields type, ValueInfo& info) {
  while (type.next()) {
    if (type.tag() == 4) info.lacking = "a sequence for its type";
    if (type.tag() == 5) info.lacking = "a map for its type";
    if (type.tag() == 8) info.lacking = "a sparse tensor for its type";
    if (type.tag() == 9) info.lacking = "an optional for its type";
    if (type.tag() != 1) continue;
    for (Fields tensor = type.message(); tensor.next();) {
      if (tensor.tag() == 2) parse_shape(tensor.message(), info);
      if (tensor.tag() != 1 || tensor.integer() == 0) continue;
      info.port.dtype = dtype_from(tensor.integer());
      if (info.port.dtype == DType::none) info.lacking = describe_type(tensor.integer());
    }
  }
}

ValueInfo parse_value_info(Fields fields) {
  ValueInfo info;
  while (fields.next()) {
    if (fields.tag() == 1) info.port.name = fields.text();
    if (fields.tag() == 2) parse_type(fields.message(), info);
  }
  return info;
}

void parse_opset(Fields fields, Opsets& opsets) {
  std::string domain;
  Index version = 0;
  while (fields.next()) {
    if (fields.tag() == 1) domain = domain_from(fields.text());
    if (fields.tag() == 2) version = fields.integer();
  }
  require(version > 0 && version <= INT32_MAX, "the opset of domain '{}' has version {}", plain_text(domain), version);
  opsets[domain] = std::max(opsets[domain], static_cast<int>(version));
}

class Parser {
 public:
  explicit Parser(Folder& folder) : folder_(folder) {}

  Model model(Fields fields) {
    Model model;
    for (const char* key : {"producer_name", "producer_version", "domain", "description", "graph_name"})
      model.metadata[key];
    model.metadata["graph_description"];
    model.metadata["model_version"] = "0";
    bool has_graph = false;
    while (fields.next()) {
      switch (fields.tag()) {
        case 2: model.metadata["producer_name"] = fields.text(); break;
        case 3: model.metadata["producer_version"] = fields.text(); break;
        case 4: model.metadata["domain"] = fields.text(); break;
        case 5: model.metadata["model_version"] = std::to_string(fields.integer()); break;
        case 6: model.metadata["description"] = fields.text(); break;
        case 7:
          graph(fields.message(), model.graph, &model.metadata);
          has_graph = true;
          break;
        case 8: parse_opset(fields.message(), model.opsets); break;
        case 14: property(fields.message(), model); break;
        case 25: function(fields.message(), model); break;
        default: break;
      }
    }
    require(has_graph, "the model is truncated, or is not ONNX: it has no graph");
    require(!model.opsets.empty(), "the model is truncated, or is not ONNX: it names no opset");
    return model;
  }

 private:
  static void property(Fields fields, Model& model) {
    std::string key;
    std::string value;
    while (fields.next()) {
      if (fields.tag() == 1) key = fields.text();
      if (fields.tag() == 2) value = fields.text();
    }
    model.metadata["custom." + key] = std::move(value);
  }

  void function(Fields fields, Model& model) {
    FunctionProto function;
    std::string name;
    std::string domain;
    std::string overload;
    while (fields.next()) {
      switch (fields.tag()) {
        case 1: name = fields.text(); break;
        case 4: function.body.inputs.emplace_back().port.name = fields.text(); break;
        case 5: function.body.outputs.emplace_back().port.name = fields.text(); break;
        case 7: function.body.nodes.push_back(node(fields.message())); break;
        case 9: parse_opset(fields.message(), function.opsets); break;
        case 10: domain = domain_from(fields.text()); break;
        case 11: function.defaults.push_back(attribute(fields.message())); break;
        case 13: overload = fields.text(); break;
        default: break;
      }
    }
    name = qualified(domain, name, overload);
    require(model.functions.emplace(name, std::move(function)).second, "function {} is defined twice",
            plain_text(name));
  }

  void graph(Fields fields, GraphProto& graph, std::map<std::string, std::string>* metadata) {
    if (depth_++ > max_nesting) fail(ErrorCode::unsupported, "graphs are nested more than {} deep", max_nesting);
    while (fields.next()) {
      switch (fields.tag()) {
        case 1: graph.nodes.push_back(node(fields.message())); break;
        case 2:
        case 10:
          if (metadata) (*metadata)[fields.tag() == 2 ? "graph_name" : "graph_description"] = fields.text();
          break;
        case 5: graph.initializers.push_back(parse_tensor(fields.message(), folder_)); break;
        case 11: graph.inputs.push_back(parse_value_info(fields.message())); break;
        case 12: graph.outputs.push_back(parse_value_info(fields.message())); break;
        case 15: graph.initializers.push_back(parse_sparse_tensor(fields.message(), folder_)); break;
        default: break;
      }
    }
    --depth_;
  }

  NodeProto node(Fields fields) {
    if (++nodes_ > max_nodes) fail(ErrorCode::unsupported, "the model has more than {} nodes", max_nodes);
    NodeProto node;
    std::string overload;
    while (fields.next()) {
      switch (fields.tag()) {
        case 1: node.inputs.push_back(fields.text()); break;
        case 2: node.outputs.push_back(fields.text()); break;
        case 3: node.name = fields.text(); break;
        case 4: node.op = fields.text(); break;
        case 5: node.attributes.push_back(attribute(fields.message())); break;
        case 7: node.domain = domain_from(fields.text()); break;
        case 8: overload = fields.text(); break;
        default: break;
      }
    }
    require(!node.op.empty(), "node '{}' has no op", plain_text(node.name));
    node.op = qualified(node.domain, node.op, overload);
    return node;
  }

  Attribute attribute(Fields fields) {
    using Type = Attribute::Type;
    Attribute attribute;
    // The oldest files declare no type, and some writers leave out a value that is 0 or empty.
    Type declared = Type::none;
    const auto found = [&](Type type) -> Attribute& {
      attribute.type = type;
      return attribute;
    };
    while (fields.next()) {
      switch (fields.tag()) {
        case 1: attribute.name = fields.text(); break;
        case 2: found(Type::real).reals = {fields.real()}; break;
        case 3: found(Type::integer).integers = {fields.integer()}; break;
        case 4: found(Type::text).texts = {fields.text()}; break;
        case 5: found(Type::tensor).tensor = parse_tensor(fields.message(), folder_); break;
        case 6: graph(fields.message(), *(found(Type::graph).graph = std::make_shared<GraphProto>()), nullptr); break;
        case 7:
          fields.for_each_number(Wire::fixed32, [&](std::uint64_t bits) {
            found(Type::reals).reals.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
          });
          break;
        case 8: fields.append_to(found(Type::integers).integers); break;
        case 9: found(Type::texts).texts.push_back(fields.text()); break;
        case 20: declared = fields.integer() >= 0 && fields.integer() <= 8 ? Type(fields.integer()) : Type::none; break;
        case 21: attribute.reference = fields.text(); break;
        case 22: found(Type::tensor).tensor = parse_sparse_tensor(fields.message(), folder_); break;
        default: break;
      }
    }
    if (declared != Type::none) attribute.type = declared;
    if (attribute.type == Type::real) attribute.reals.resize(1);
    if (attribute.type == Type::integer) attribute.integers.resize(1);
    if (attribute.type == Type::text) attribute.texts.resize(1);
    return attribute;
  }

  Folder& folder_;
  int depth_ = 0;
  Index nodes_ = 0;
};

}  // namespace

Model parse_model(Source& source, Folder& folder) {
  require(source.size() > 0, "the model is empty");
  source.refuse_lfs_pointer();
  return Parser(folder).model({source, {0, source.size()}});
}

std::string describe(const NodeProto& node) {
  if (!node.name.empty() || node.outputs.empty()) return plain_text(formatted("node '{}' ({})", node.name, node.op));
  return plain_text(formatted("the {} that gives '{}'", node.op, node.outputs[0]));
}

const Attribute* find_attribute(const std::vector<Attribute>& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

}  // namespace ranvier::detail::onnx
