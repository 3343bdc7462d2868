#include "image_axes.h"

#include "stepgraph/internal/require.h"

namespace stepgraph::cli {

ImageAxes ReadAsImage(const Shape& sample, const std::string& channels) {
  if (sample.rank() == 2) return {{sample[0], sample[1], 1}};
  Require(sample.rank() == 3,
          "a sample is %s, and an image needs a height and a width, with or without channels",
          sample.ToString());
  const auto usual_channels = [](std::int64_t size) { return size == 1 || size == 3 || size == 4; };
  // Assume PyTorch's [C, H, W], unless only Keras's [H, W, C] gives a likely number of channels.
  const bool could_be_last = usual_channels(sample[2]);
  const bool plainly_last = could_be_last && sample[0] >= 16;
  const bool last = channels == "auto"
                        ? plainly_last || (could_be_last && sample[2] < 4 && sample[0] > 4)
                        : channels == "last";
  ImageAxes axes{last ? sample : Shape{sample[1], sample[2], sample[0]}, !last && sample[0] > 1};
  if (channels == "auto" && could_be_last && !plainly_last) {
    axes.ambiguity = absl::StrFormat(
        "either end of %s could be the channels; taking them to be the %s. Say which with "
        "--channels",
        sample.ToString(), last ? "last" : "first");
  }
  return axes;
}

}  // namespace stepgraph::cli
