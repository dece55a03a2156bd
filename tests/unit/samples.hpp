#pragma once

#include "kubenet/node/store/codec.hpp"
#include "unit/values.hpp"

namespace kubenet {

// The files under tests/formats are as releases stored them, and never change.
template <typename Record>
Record opened_whole(std::string_view name, std::string_view release = "1") {
  const std::string text = lab::file_text(lab::source_folder() / "tests/formats" / release / name);
  auto record = must(decode_record<Record>(text));
  EXPECT_EQ(Json::parse(encode_record(record)), Json::parse(text)) << name;
  return record;
}

}  // namespace kubenet
