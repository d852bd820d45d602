//! The sticky assignor of streams groups. It is a pure function.
//!
//! Every task is active on one member, and the members' numbers of active tasks differ by at most one. Within that,
//! a task stays where it is, or else goes to a member that has it as a standby and so need not restore its state. No
//! process gets two instances of a task, and the instances differ in the rack-aware tags where that is possible.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Task, TaskSets};

/// How many processes are compared by their tags for one standby task. The least loaded are compared first.
const MAX_CANDIDATES: usize = 64;

/// One subtopology's tasks.
#[derive(Debug, Clone, Copy)]
pub(super) struct AssignorSubtopology {
    pub tasks: i32,
    /// Only a task with a changelog gets standby tasks.
    pub has_state: bool,
}

#[derive(Debug)]
pub(super) struct AssignorMember<'a> {
    pub process_id: &'a str,
    /// The member's value of each rack-aware tag.
    pub tags: Vec<Option<&'a str>>,
    pub previous: &'a TaskSets,
}

/// Returns each member's tasks, in the order of `members`.
pub(super) fn sticky(
    subtopologies: &[AssignorSubtopology],
    members: &[AssignorMember<'_>],
    standbys: usize,
) -> Vec<TaskSets> {
    let mut targets = vec![TaskSets::default(); members.len()];
    if members.is_empty() {
        return targets;
    }
    let tasks_where = |has_state: bool| {
        let chosen = (0..).zip(subtopologies).filter(move |(_, it)| it.has_state == has_state);
        chosen.flat_map(|(position, it)| (0..it.tasks).map(move |partition| (position, partition)))
    };
    let stateful: Vec<Task> = tasks_where(true).collect();
    let processes = Processes::of(members);
    assign_active(
        stateful.iter().copied().chain(tasks_where(false)).collect(),
        members,
        &processes,
        &mut targets,
    );
    let standbys = standbys.min(processes.members.len() - 1);
    if standbys > 0 {
        StandbyPlacement::new(members, &processes, &mut targets).assign(&stateful, standbys);
    }
    targets
}

/// Numbers the processes. Members are known by their positions.
struct Processes {
    of_member: Vec<usize>,
    members: Vec<Vec<usize>>,
}

impl Processes {
    fn of(members: &[AssignorMember<'_>]) -> Self {
        let mut by_id = BTreeMap::<_, Vec<_>>::new();
        members
            .iter()
            .enumerate()
            .for_each(|(position, member)| by_id.entry(member.process_id).or_default().push(position));
        let mut of_member = vec![0; members.len()];
        for (process, positions) in by_id.values().enumerate() {
            positions.iter().for_each(|position| of_member[*position] = process);
        }
        Self { of_member, members: by_id.into_values().collect() }
    }
}

/// A member's earlier tasks, taking turns between the subtopologies. So a member that must give some up keeps a mix.
fn interleaved(tasks: &BTreeSet<Task>) -> Vec<Task> {
    let tasks = Vec::from_iter(tasks.iter().copied());
    let mut ranked: Vec<(usize, Task)> =
        tasks.chunk_by(|a, b| a.0 == b.0).flat_map(|it| it.iter().copied().enumerate()).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, task)| task).collect()
}

fn assign_active(
    tasks: Vec<Task>,
    members: &[AssignorMember<'_>],
    processes: &Processes,
    targets: &mut [TaskSets],
) {
    let mut open: BTreeSet<Task> = tasks.iter().copied().collect();
    // Each member may keep up to the lower quota, and as many as there are tasks left over may keep one more.
    let quota = tasks.len() / members.len();
    let mut spare = tasks.len() % members.len();
    let mut keep = |previous: fn(&TaskSets) -> &BTreeSet<Task>| {
        for (target, member) in targets.iter_mut().zip(members) {
            for task in interleaved(previous(member.previous)) {
                let count = target.active.len();
                if (count < quota || (count == quota && spare > 0)) && open.remove(&task) {
                    target.active.insert(task);
                    spare -= usize::from(count == quota);
                }
            }
        }
    };
    keep(|previous| &previous.active);
    keep(|previous| &previous.standby);

    // Among equally loaded members, the first thread of every process comes before any second thread.
    let turns = processes.members.iter().flat_map(|positions| positions.iter().enumerate());
    let mut by_load: BTreeSet<_> =
        turns.map(|(turn, member)| (targets[*member].active.len(), turn, *member)).collect();
    for task in tasks.into_iter().filter(|task| open.contains(task)) {
        let (load, turn, member) = by_load.pop_first().expect("there is a member");
        targets[member].active.insert(task);
        by_load.insert((load + 1, turn, member));
    }
}

/// Places standby tasks, once the active ones have been assigned.
struct StandbyPlacement<'a> {
    members: &'a [AssignorMember<'a>],
    processes: &'a Processes,
    targets: &'a mut [TaskSets],
    /// The processes that have an instance of each task.
    hosts: HashMap<Task, Vec<usize>>,
}

impl<'a> StandbyPlacement<'a> {
    fn new(members: &'a [AssignorMember<'a>], processes: &'a Processes, targets: &'a mut [TaskSets]) -> Self {
        let hosted = targets.iter().zip(&processes.of_member);
        let hosts =
            hosted.flat_map(|(target, process)| target.active.iter().map(|task| (*task, vec![*process])));
        Self { hosts: hosts.collect(), members, processes, targets }
    }

    /// `standbys` must be below the number of processes.
    fn assign(&mut self, stateful: &[Task], standbys: usize) {
        let total = self.hosts.len() + stateful.len() * standbys;
        self.keep_previous(&stateful.iter().copied().collect(), standbys, total.div_ceil(self.members.len()));

        // Each process's members by their loads, and the processes by the load of their least loaded member.
        let members_by_load = |members: &Vec<usize>| members.iter().map(|it| (self.load(*it), *it)).collect();
        let mut threads: Vec<BTreeSet<(usize, usize)>> =
            self.processes.members.iter().map(members_by_load).collect();
        let least_load = |threads: &BTreeSet<(usize, usize)>| threads.first().map_or(0, |(load, _)| *load);
        let mut by_load: BTreeSet<(usize, usize)> = threads.iter().map(least_load).zip(0..).collect();
        for task in stateful {
            while self.hosts[task].len() <= standbys {
                let candidates = by_load.iter().filter(|(_, process)| !self.hosts[task].contains(process));
                let count = if self.members[0].tags.is_empty() { 1 } else { MAX_CANDIDATES };
                let best =
                    candidates.take(count).min_by_key(|(_, process)| self.shared_tags(*task, *process));
                let (load, process) = *best.expect("there are more processes than instances");
                by_load.remove(&(load, process));
                let (_, member) = threads[process].pop_first().expect("a process has a member");
                self.place(*task, member);
                threads[process].insert((load + 1, member));
                by_load.insert((least_load(&threads[process]), process));
            }
        }
    }

    /// Gives standby tasks to members that had the task in any role, and so have its state, up to `quota` tasks each.
    fn keep_previous(&mut self, stateful: &BTreeSet<Task>, standbys: usize, quota: usize) {
        for (position, member) in self.members.iter().enumerate() {
            let process = self.processes.of_member[position];
            for task in member
                .previous
                .standby
                .iter()
                .chain(&member.previous.active)
                .filter(|it| stateful.contains(it))
            {
                let hosts = &self.hosts[task];
                let is_open = hosts.len() <= standbys && !hosts.contains(&process);
                if is_open && self.load(position) < quota && self.shared_tags(*task, process) == 0 {
                    self.place(*task, position);
                }
            }
        }
    }

    fn place(&mut self, task: Task, member: usize) {
        self.targets[member].standby.insert(task);
        self.hosts.entry(task).or_default().push(self.processes.of_member[member]);
    }

    fn load(&self, member: usize) -> usize {
        self.targets[member].active.len() + self.targets[member].standby.len()
    }

    /// How often a process has the same value of a rack-aware tag as one that has an instance of the task.
    fn shared_tags(&self, task: Task, process: usize) -> usize {
        let tags_of = |process: usize| &self.members[self.processes.members[process][0]].tags;
        let pairs = self.hosts[&task].iter().flat_map(|host| tags_of(*host).iter().zip(tags_of(process)));
        pairs.filter(|(theirs, own)| own.is_some() && theirs == own).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROCESSES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

    fn assign(
        subtopologies: &[AssignorSubtopology],
        group: &[(usize, TaskSets)],
        standbys: usize,
    ) -> Vec<TaskSets> {
        let members = group.iter().map(|(process, previous)| AssignorMember {
            process_id: PROCESSES[*process],
            tags: vec![Some(["east", "west"][process % 2])],
            previous,
        });
        sticky(subtopologies, &members.collect::<Vec<_>>(), standbys)
    }

    fn stateful(tasks: i32) -> [AssignorSubtopology; 1] {
        [AssignorSubtopology { tasks, has_state: true }]
    }

    #[test]
    fn random_groups_get_complete_even_and_stable_assignments() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut group: Vec<(usize, TaskSets)> = Vec::new();
        for _ in 0..300 {
            let subtopologies =
                [true, false, true].map(|has_state| AssignorSubtopology { tasks: rng.i32(1..12), has_state });
            rng.shuffle(&mut group);
            group.resize_with(rng.usize(1..10), || (rng.usize(..6), TaskSets::default()));
            let standbys = rng.usize(..3);
            let targets = assign(&subtopologies, &group, standbys);
            let processes = BTreeSet::from_iter(group.iter().map(|(process, _)| *process)).len();
            for (position, subtopology) in (0..).zip(subtopologies) {
                for task in (0..subtopology.tasks).map(|partition| (position, partition)) {
                    assert_eq!(targets.iter().filter(|target| target.active.contains(&task)).count(), 1);
                    let hosts = group.iter().zip(&targets).flat_map(|((process, _), target)| {
                        [&target.active, &target.standby]
                            .into_iter()
                            .filter(move |it| it.contains(&task))
                            .map(move |_| process)
                    });
                    let expected = if subtopology.has_state { processes.min(standbys + 1) } else { 1 };
                    assert_eq!([hosts.clone().count(), BTreeSet::from_iter(hosts).len()], [expected; 2]);
                }
            }
            let sizes = || targets.iter().map(|target| target.active.len());
            assert!(sizes().max() <= sizes().min().map(|min| min + 1));
            group.iter_mut().zip(&targets).for_each(|((_, previous), target)| *previous = target.clone());
            let again = assign(&subtopologies, &group, standbys);
            assert!(again.iter().zip(&targets).all(|(again, target)| again.active == target.active));
        }
    }

    #[test]
    fn the_tasks_of_a_lost_member_go_to_their_standbys() {
        let fresh: Vec<_> = (0..4).map(|process| (process, TaskSets::default())).collect();
        let before = assign(&stateful(4), &fresh, 1);
        let survivors: Vec<_> = before.iter().cloned().enumerate().skip(1).collect();
        for ((_, before), after) in survivors.iter().zip(assign(&stateful(4), &survivors, 1)) {
            assert!(
                after.active.iter().all(|task| before.active.contains(task) || before.standby.contains(task))
            );
        }
    }

    #[test]
    fn a_standby_is_in_another_zone_than_its_active_task() {
        let group: Vec<_> = (0..6).map(|process| (process, TaskSets::default())).collect();
        let targets = assign(&stateful(30), &group, 1);
        for (process, target) in targets.iter().enumerate() {
            let same_zone = || targets.iter().skip(process % 2).step_by(2);
            assert!(target.standby.iter().all(|task| same_zone().all(|other| !other.active.contains(task))));
        }
    }
}
