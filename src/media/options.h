#pragma once

#include <string>
#include <vector>

namespace octavo {

// Each field is the flag of the same name.
struct MediaOptions {
  std::vector<std::string> allowed_media_domains;
  std::string allowed_local_media_path;
  std::string mm_processor_kwargs = "{}";
  double mm_processor_cache_gb = 1;
};

}  // namespace octavo
