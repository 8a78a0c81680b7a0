#pragma once

#include <memory>

#include "cache/page_pool.h"
#include "step/step.h"

namespace octavo {

// Decides which adapter each of the device's banks holds. One that nobody uses stays until its bank is needed.
class AdapterBanks {
 public:
  explicit AdapterBanks(int banks) : pool_(banks) {}

  bool has_room_for(const Adapter& adapter) const { return pool_.free_count() > 0 || pool_.find({adapter.digest}); }
  // Returns its bank, which the step fills if it must.
  int acquire(const std::shared_ptr<const Adapter>& adapter, Step& step) {
    if (const std::optional<PageId> bank = pool_.find({adapter->digest})) {
      pool_.retain(*bank);
      return *bank;
    }
    const PageId bank = pool_.allocate();
    pool_.publish(bank, {adapter->digest});
    step.bank_updates.push_back({bank, adapter});
    return bank;
  }
  void release(int bank) { pool_.release(bank); }

  bool is_unused() const { return pool_.free_count() == pool_.size(); }

 private:
  PagePool pool_;
};

}  // namespace octavo
