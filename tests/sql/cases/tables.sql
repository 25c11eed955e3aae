create table emp (id bigint, name text, dept int, pay decimal(8, 2), hired date, boss bigint);
insert into emp values
    (1, 'Ada', 10, 300.50, '2020-01-31', null), (2, 'Bo', 10, 200, '2021-06-15', 1),
    (3, 'Cy', 20, 200, '2020-02-29', 1), (4, 'Dée', 20, null, '2023-12-31', 3),
    (5, null, null, 100.25, null, 3), (6, 'Flo', 40, 50, '2021-01-03', 2);
create table dept (dept bigint, "Title" text);
insert into dept values (10, 'tools'), (20, 'sales'), (30, 'empty'), (null, 'none');
create table num (x double, y double);
insert into num values
    (1.5, 'nan'), ('nan', 'nan'), ('nan', 2), (null, 'nan'), ('nan', null), (-0.0, 0), (2.5, 'inf');
create table tick (item text, seen timestamp, price int);
insert into tick values
    ('a', '2024-03-01 10:00:00', 1), ('a', '2024-03-01 10:00:30.25', 2),
    ('a', '2024-03-03 00:00:00', null), ('b', '2024-02-29 23:59:59', 4);
create table doc (id bigint, tags text[], place struct("City" text, zip int));
insert into doc values (1, ['x', 'y'], {'City': 'Oslo', 'zip': 150}), (2, [], null);
