//! Trails: the part of a stack that says what a program was doing, without its libraries' inner workings.

use crate::profile::StackId;
use crate::query::amount::add;
use crate::query::select::{JvmStack, Node};
use crate::query::{FunctionId, Query, percent};
use std::collections::BTreeMap;

/// So many functions tell two places apart. Further callers are added only if nearly all of the place has them.
const TELLING: usize = 4;
const LONGEST: usize = 9;
const NEARLY_ALL: f64 = 90.0;

/// Functions, innermost first. `None` stands for a run of functions without names.
pub type Trail = Vec<Option<FunctionId>>;

/// A stack's user functions, innermost first. Of a standard library's, it keeps only the one that the program
/// called, and none of those that start a thread. It stops after `most` of the program's own.
pub fn own_functions(query: &Query, stack: StackId, most: usize) -> Vec<FunctionId> {
    if let Some(functions) = of_javascript(query, stack) {
        return functions.into_iter().take(most.saturating_add(1)).collect();
    }
    let is_own = |id: &FunctionId| !query.functions[*id].is_plumbing;
    let (mut functions, mut own) = (Vec::new(), 0);
    let of_java = JvmStack::of(query.catalog, &query.functions, stack).and_then(|stack| stack.telling_functions());
    let all = of_java.is_none().then(|| query.user_functions(stack));
    for id in of_java.into_iter().flatten().chain(all.into_iter().flatten()) {
        // Recursion would fill the line with one name, and the C library's `clock_gettime` calls the vDSO's.
        if functions.last().is_none_or(|&last| query.functions[last].name != query.functions[id].name) {
            functions.push(id);
            own += usize::from(is_own(&id));
        }
        if own == most {
            break;
        }
    }
    // Below `exit`, the C library goes on to the root of the stack.
    let runs_main = |id: &FunctionId| query.functions[*id].name.starts_with("__libc_start_");
    let first = functions.iter().position(|id| is_own(id) || runs_main(id));
    let Some(first) = first.or_else(|| functions.iter().position(|&id| !query.is_in_libc(id))) else {
        return functions;
    };
    if is_own(&functions[first]) {
        let end = functions.iter().rposition(runs_main).filter(|&end| end > first).unwrap_or(functions.len());
        functions.truncate(functions[..end].iter().rposition(is_own).unwrap_or(first) + 1);
    }
    functions.split_off(first.saturating_sub(1))
}

/// Node is to a JavaScript program what a standard library is to others.
fn of_javascript(query: &Query, stack: StackId) -> Option<Vec<FunctionId>> {
    let node =
        query.functions.has_javascript.then_some(Node { catalog: query.catalog, functions: &query.functions })?;
    let mut functions = node.telling_part(&Vec::from_iter(query.user_functions(stack)))?.to_vec();
    functions.dedup();
    Some(functions)
}

/// The same, with each run of nameless functions as one gap if there are named ones to show in their place.
pub fn trail(query: &Query, stack: StackId) -> Trail {
    let functions = own_functions(query, stack, usize::MAX);
    let is_named = |id: &FunctionId| !query.functions[*id].name.contains("+0x");
    let has_names = functions.iter().filter(|id| is_named(id) && !query.functions[**id].is_plumbing).count() > 1;
    let mut trail = Vec::from_iter(functions.into_iter().map(|id| Some(id).filter(|id| is_named(id) || !has_names)));
    trail.dedup();
    trail
}

/// The part of a trail that tells its place from others.
pub fn telling_part(trail: &[Option<FunctionId>]) -> Trail {
    let end = trail.iter().enumerate().filter(|(_, step)| step.is_some()).take(TELLING).last();
    trail[..end.map_or(0, |(index, _)| index + 1)].into()
}

/// As much as nearly all the weight of these trails has in common.
pub fn shared_trail(mut trails: Vec<(&Trail, u64)>) -> Trail {
    let total = trails.iter().map(|trail| trail.1).fold(0, u64::saturating_add);
    let mut shared = Trail::new();
    while shared.iter().flatten().count() < LONGEST {
        let mut steps: BTreeMap<Option<FunctionId>, u64> = BTreeMap::new();
        for (step, weight) in trails.iter().filter_map(|(trail, weight)| Some((trail.get(shared.len())?, weight))) {
            add(steps.entry(*step).or_default(), *weight);
        }
        let Some((step, _)) = steps.into_iter().find(|&(_, weight)| percent(weight, total) >= NEARLY_ALL) else {
            break;
        };
        trails.retain(|(trail, _)| trail.get(shared.len()) == Some(&step));
        shared.push(step);
    }
    shared.pop_if(|last| last.is_none());
    shared
}
