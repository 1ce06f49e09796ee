//! Decides which counters run together, when not all of them fit.

use crate::metric::{Event, Source};

/// Counters, by their place in the list of events.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// Those that always run.
    pub steady: Vec<usize>,
    /// The sets that take turns: none, or at least two.
    pub turns: Vec<Vec<usize>>,
}

impl Schedule {
    /// `fits` tries counters together. The error is a group, or a lone counter, that never fits.
    pub fn of(
        events: &[&Event],
        mut fits: impl FnMut(&[usize]) -> bool,
    ) -> Result<Self, Vec<usize>> {
        let all: Vec<_> = (0..events.len()).collect();
        if fits(&all) {
            return Ok(Self {
                steady: all,
                turns: Vec::new(),
            });
        }
        let together = |&a: &usize, &b: &usize| {
            events[a].group.is_some() && events[a].group == events[b].group
        };
        let mut turns: Vec<Vec<usize>> = Vec::new();
        for group in all.chunk_by(together) {
            match turns.iter_mut().find(|turn| fits(&[turn, group].concat())) {
                Some(turn) => turn.extend(group),
                None if fits(group) => turns.push(group.into()),
                None => return Err(group.into()),
            }
        }
        // An event whose source has room for all of its events need not wait for a turn.
        let later = turns.iter().skip(1).flatten();
        let crowded: Vec<_> = later.map(|&index| events[index].source).collect();
        let waits = |&index: &usize| {
            let source = events[index].source;
            source != Source::Kernel && crowded.contains(&source)
        };
        let free = all
            .chunk_by(together)
            .filter(|group| !group.iter().any(waits));
        let steady: Vec<_> = free.flatten().copied().collect();
        for turn in &mut turns {
            turn.retain(|index| !steady.contains(index));
        }
        turns.retain(|turn| !turn.is_empty());
        Ok(Self { steady, turns })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metric::EventList;

    /// On a CPU with two counters.
    fn schedule(list: &str) -> Result<Schedule, Vec<usize>> {
        let EventList(events) = list.parse().unwrap();
        let events: Vec<_> = events.iter().collect();
        Schedule::of(&events, |set| {
            set.iter()
                .filter(|&&it| events[it].source == Source::Core)
                .count()
                <= 2
        })
    }

    #[test]
    fn what_fits_takes_no_turns() {
        let schedule = schedule("r1,faults,r2").unwrap();
        assert_eq!((schedule.steady, schedule.turns.len()), (vec![0, 1, 2], 0));
    }

    #[test]
    fn groups_stay_whole_and_only_the_crowded_take_turns() {
        let schedule = schedule("r1,{r2,r3,minor-faults},faults,mem:0x10,r4,r5").unwrap();
        assert_eq!(schedule.steady, [4, 5]);
        assert_eq!(schedule.turns, [vec![0, 6], vec![1, 2, 3], vec![7]]);
    }

    #[test]
    fn a_group_that_never_fits_is_named() {
        assert_eq!(schedule("r1,{r2,r3,r4}"), Err(vec![1, 2, 3]));
    }
}
