//! Decides when a sampled function has been quiet for long enough to be fully traced again.

use std::collections::HashMap;

/// The quiet windows in a row that it takes. Each relapse doubles them.
const QUIET_WINDOWS: u32 = 6;

/// How each function has behaved that has ever been sampled.
#[derive(Default)]
pub struct Patience(HashMap<u16, Record>);

#[derive(Default)]
struct Record {
    /// The times that it has caused an alarm.
    alarms: u32,
    /// The quiet windows that it still needs.
    windows_left: u32,
}

impl Record {
    fn start_over(&mut self) {
        let relapses = self.alarms.saturating_sub(1);
        self.windows_left = QUIET_WINDOWS.saturating_mul(2u32.saturating_pow(relapses));
    }
}

impl Patience {
    /// A function has caused an alarm.
    pub fn blame(&mut self, function: u16) {
        let record = self.0.entry(function).or_default();
        record.alarms += 1;
        record.start_over();
    }

    /// A function rests for the sake of others, so one quiet window is enough.
    pub fn excuse(&mut self, function: u16) {
        self.0.entry(function).or_default().windows_left = 1;
    }

    /// Notes what a window saw of a function, and tells whether it has cooled down.
    pub fn observe(&mut self, function: u16, is_quiet: bool) -> bool {
        let record = self.0.entry(function).or_default();
        if is_quiet {
            record.windows_left = record.windows_left.saturating_sub(1);
        } else {
            record.start_over();
        }
        record.windows_left == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn windows_to_cool(patience: &mut Patience) -> Option<u32> {
        (1..100).find(|_| patience.observe(7, true))
    }

    #[test]
    fn a_relapse_doubles_the_wait_and_a_busy_window_starts_it_over() {
        let mut patience = Patience::default();
        patience.blame(7);
        assert_eq!(windows_to_cool(&mut patience), Some(6));
        patience.excuse(7);
        assert_eq!(windows_to_cool(&mut patience), Some(1));
        patience.blame(7);
        assert!(!patience.observe(7, true) && !patience.observe(7, false));
        assert_eq!(windows_to_cool(&mut patience), Some(12));
    }
}
