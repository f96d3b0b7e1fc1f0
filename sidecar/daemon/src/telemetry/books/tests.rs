use std::os::fd::AsFd;

use memlane_wire::tally::Label;

use super::workload::WORKLOAD_SERIES;
use super::*;

fn name(workload: &str) -> Qualified {
    Qualified::new("default", workload).unwrap()
}

/// A page of `workload`, which the books read as that of `process`.
fn page(books: &mut Books<usize>, process: usize, workload: &str) -> Page {
    let page = Page::create().unwrap();
    books.attach(process, name(workload), Page::open(page.as_fd()).unwrap());
    page
}

fn count(page: &Page, series: &Series, amount: u64) -> Row {
    let row = page.append(series).unwrap();
    page.add(row, 0, amount);
    row
}

fn errors(operation: impl ToString) -> Series {
    Series::new(Family::Errors).with(Label::Operation, &operation.to_string())
}

/// The first word of each of a workload's series.
fn read(books: &mut Books<usize>, workload: &str, now: Instant) -> BTreeMap<Series, u64> {
    let totals = books.read(now).counted.remove(&name(workload));
    let first = |(series, total): (_, workload::Total)| (series, total.words[0]);
    totals.into_iter().flatten().map(first).collect()
}

#[test]
fn totals_outlive_their_processes_for_a_while() {
    let (mut books, now) = (Books::default(), Instant::now());
    let pages = [0, 1].map(|process| page(&mut books, process, "a"));
    let row = count(&pages[0], &errors("x"), 1);
    assert_eq!(read(&mut books, "a", now)[&errors("x")], 1);
    pages[0].add(row, 0, 10);
    count(&pages[1], &errors("x"), 100);
    drop(pages);
    books.detach(0, now);
    books.detach(1, now);

    assert_eq!(read(&mut books, "a", now + LINGER / 2)[&errors("x")], 111);
    assert!(read(&mut books, "a", now + LINGER).is_empty());
    assert_eq!(books.room, NODE_SERIES);
}

#[test]
fn a_workload_with_too_many_series_keeps_its_total_and_costs_others_nothing() {
    let (mut books, now) = (Books::default(), Instant::now());
    let (greedy, modest) = (page(&mut books, 0, "greedy"), page(&mut books, 1, "modest"));
    (0..1500).for_each(|operation| _ = count(&greedy, &errors(operation), 1));
    let totals = read(&mut books, "greedy", now);
    count(&modest, &errors("x"), 1);

    assert_eq!(totals.len(), WORKLOAD_SERIES + 1);
    assert_eq!(totals.values().sum::<u64>(), 1500);
    assert_eq!(read(&mut books, "modest", now), [(errors("x"), 1)].into());
    assert_eq!(books.overflowing(), ["default/greedy"]);
}

#[test]
fn the_node_is_bounded_in_series_and_in_departed_workloads() {
    let (mut books, start) = (Books::default(), Instant::now());
    let mut now = start;
    for process in 0..LINGERING + 20 {
        let page = page(&mut books, process, &process.to_string());
        (0..20).for_each(|operation| _ = count(&page, &errors(operation), 1));
        now += Duration::from_millis(1);
        books.detach(process, now);
    }
    let counted = books.read(now + Duration::from_millis(1)).counted;
    assert_eq!(counted.len(), LINGERING);
    assert!(counted.values().map(BTreeMap::len).sum::<usize>() <= NODE_SERIES + LINGERING);
}

#[test]
fn a_page_cannot_lower_a_total_overflow_it_or_name_a_trial() {
    let (mut books, now) = (Books::default(), Instant::now());
    let page = page(&mut books, 0, "a");
    let row = count(&page, &errors("x").with(Label::Trial, "forged"), 5);
    count(&page, &errors("y").with(Label::Role, "king"), 1);
    count(&page, &Series::new(Family::Trial).with(Label::Arm, "1"), 1);
    for (written, total) in [(5, 5), (2, 5), (u64::MAX, u64::MAX)] {
        page.set(row, 0, written);
        assert_eq!(read(&mut books, "a", now), [(errors("x"), total)].into());
    }
}

#[test]
fn a_late_call_counts_for_the_trial_that_it_began_in() {
    let (mut books, now) = (Books::default(), Instant::now());
    let page = page(&mut books, 0, "a");
    let arm = |arm| Series::new(Family::Trial).with(Label::Arm, arm);
    books.trials.insert(name("a"), ("first".into(), false));
    let first = count(&page, &arm("1"), 3);
    books.read(now);
    books.trials.insert(name("a"), ("second".into(), true));
    page.add(first, 0, 1);
    count(&page, &arm("2"), 7);

    let first = (arm("candidate").with(Label::Trial, "first"), 4);
    let second = (arm("control").with(Label::Trial, "second"), 7);
    assert_eq!(read(&mut books, "a", now), [first, second.clone()].into());
    assert_eq!(read(&mut books, "a", now + LINGER), [second].into());
}
